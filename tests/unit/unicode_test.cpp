#include "base/unicode.hpp"

#include "base/config.hpp"
#include "helpers.hpp"
#include "network/links.hpp"

namespace skerry {
namespace {

using namespace std::string_literals;

TEST(Unicode, TheEdgesOfEachLengthHaveTheirKnownBytes) {
  const std::u32string points = U"\x7F\x80\u07FF\u0800\uD7FF\uE000\uFFFF\U00010000\U0010FFFF";
  const std::string bytes = "\x7F\xC2\x80\u07FF\u0800\uD7FF\uE000\uFFFF\U00010000\U0010FFFF";
  std::string written;
  std::string_view rest = bytes;
  for (const char32_t point : points) {
    append_utf8(written, point);
    EXPECT_EQ(take_code_point(rest), point);
  }
  EXPECT_EQ(written, bytes);
}

TEST(Unicode, InvalidBytesAreLeftForTheCallerToName) {
  for (const std::string_view bad : {"\xE9 a", "\xE0\x9F\xBF", "\xF0\x8F\xBF\xBF", "\xF0\x9F\x99", "\xFF"}) {
    std::string_view rest = bad;
    EXPECT_EQ(take_code_point(rest), std::nullopt);
    EXPECT_EQ(rest, bad);
  }
}

TEST(Unicode, BrokenUtf16IsRefusedWhereItBreaks) {
  // Half a unit, a lone first surrogate at the end and before a letter, and a lone second one.
  for (const std::string& tail : {"b"s, "\x3D\xD8"s, "\x3D\xD8z\0"s, "\x42\xDEz\0"s}) {
    EXPECT_THAT(refusal([&] { normalize_text("\xFF\xFEz\0"s + tail, "a.txt"); }),
                HasSubstr("a.txt: broken UTF-16 at byte 4"));
  }
  EXPECT_THAT(refusal([] { normalize_text("\xFF\xFE\0\0z\0\0\0"s, "a.txt"); }), HasSubstr("is UTF-32"));
}

TEST(Unicode, Utf16WithoutAMarkIsRefusedWithTheRemedy) {
  for (const bool little : {true, false}) {
    const auto wide = [&](std::string_view text) {
      std::string bytes;
      for (const char letter : text) bytes += little ? std::string{letter, 0} : std::string{0, letter};
      return bytes;
    };
    const auto remedy = AllOf(HasSubstr("save"), HasSubstr("as UTF-8"));
    EXPECT_THAT(refusal([&] { parse_ini(wide("# note\n[run]\nsteps = 3\n"), "a.ini"); }), remedy);
    EXPECT_THAT(
        refusal([&] { parse_region_table(wide("from,to,bandwidth,latency\na,b,1Gbps,1ms\n"), "a.csv"); }),
        remedy);
  }
}

}  // namespace
}  // namespace skerry
