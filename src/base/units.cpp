#include "base/units.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <map>

#include "base/strings.hpp"

namespace skerry {
namespace {

bool is_digit(char letter) { return std::isdigit(static_cast<unsigned char>(letter)) != 0; }

template <class Number>
std::optional<Number> parse(std::string_view text) {
  text = trim(text);
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  std::string plain;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool between_digits =
        i > 0 && i + 1 < text.size() && is_digit(text[i - 1]) && is_digit(text[i + 1]);
    if (text[i] != '_' || !between_digits) plain += text[i];
  }
  Number value{};
  const char* end = plain.data() + plain.size();
  const auto result = std::from_chars(plain.data(), end, value);
  if (result.ec != std::errc{} || result.ptr != end) return std::nullopt;
  return value;
}

}  // namespace

std::optional<double> parse_real(std::string_view text) {
  const auto value = parse<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<int64_t> parse_integer(std::string_view text) {
  if (const auto exact = parse<int64_t>(text)) return exact;
  // "10.000" is ten to some and ten thousand to others.
  const size_t dot = text.find('.');
  if (dot != std::string_view::npos && trim(text.substr(dot)) == ".000") return std::nullopt;
  const auto real = parse_real(text);
  if (!real || *real != std::floor(*real) || std::abs(*real) > 0x1p53) return std::nullopt;
  return static_cast<int64_t>(*real);
}

std::optional<int64_t> parse_count(std::string_view text) {
  const size_t prefix =
      text.empty() ? std::string::npos : std::string_view("kmbt").find(keyword(text).back());
  if (prefix == std::string::npos) return parse_integer(text);
  return parse_integer(concat(trim(text.substr(0, text.size() - 1)), "e", 3 * (prefix + 1)));
}

std::optional<double> parse_seconds(std::string_view text) {
  static const std::map<std::string, double> units{
      {"ns", 1e-9},   {"us", 1e-6},    {"µs", 1e-6},    {"ms", 1e-3},   {"s", 1},
      {"sec", 1},     {"secs", 1},     {"second", 1},   {"seconds", 1}, {"min", 60},
      {"mins", 60},   {"minute", 60},  {"minutes", 60}, {"h", 3600},    {"hr", 3600},
      {"hour", 3600}, {"hours", 3600}, {"d", 86400},    {"day", 86400}, {"days", 86400}};
  const size_t unit_start = text.find_last_of("0123456789.") + 1;
  const auto number = parse_real(text.substr(0, unit_start));
  const auto unit = units.find(keyword(text.substr(unit_start)));
  if (!number || *number < 0 || unit == units.end()) return std::nullopt;
  return *number * unit->second;
}

std::string format_real(double value) {
  std::array<char, 32> buffer{};
  const auto result = std::to_chars(buffer.begin(), buffer.end(), value, std::chars_format::general);
  return {buffer.data(), result.ptr};
}

std::string spell_quantity(double number, std::string_view unit) {
  return concat(std::setprecision(12), number, unit);
}

std::string spell_seconds(const std::string& text) {
  const auto seconds = parse_seconds(text);
  if (!seconds) return text;
  if (*seconds >= 60 && std::fmod(*seconds, 60) == 0) return spell_quantity(*seconds / 60, "min");
  return *seconds > 0 && *seconds < 1 ? spell_quantity(*seconds * 1000, "ms") : spell_quantity(*seconds, "s");
}

std::string spell_interval(const std::string& text) {
  if (keyword(text) == "off" || keyword(text) == "never" || keyword(text) == "none") return "0";
  const auto steps = parse_integer(text);
  return steps ? std::to_string(*steps) : spell_seconds(text);
}

std::string spell_items(const std::string& list,
                        const std::function<std::string(const std::string&)>& spell) {
  std::vector<std::string> items = split(list, ',');
  std::ranges::transform(items, items.begin(), spell);
  return join(items);
}

std::string format_fixed(double value, int decimals) {
  return concat(std::fixed, std::setprecision(decimals), value);
}

std::string format_three_digits(double value) {
  if (value == 0 || !std::isfinite(value)) return format_real(value);
  // 9.996 rounds up to 10.0, which has one decimal less.
  const double magnitude = std::floor(std::log10(std::abs(value) / 0.9995));
  return format_fixed(value, std::max(0, 2 - static_cast<int>(magnitude)));
}

std::string format_count(int64_t count) {
  std::string text = std::to_string(count);
  for (auto at = std::ssize(text) - 3; at > (count < 0 ? 1 : 0); at -= 3) text.insert(at, ",");
  return text;
}

std::string counted(int64_t count, const std::string& noun) {
  return concat(format_count(count), " ", noun, count == 1 ? "" : "s");
}

std::string format_bytes(double bytes) {
  constexpr std::array units{" B", " kB", " MB", " GB", " TB", " PB"};
  size_t unit = 0;
  for (; bytes >= 1000 && unit + 1 < units.size(); ++unit) bytes /= 1000;
  return format_fixed(bytes, unit == 0 ? 0 : 1) + units[unit];
}

std::string format_seconds(double seconds) {
  if (seconds > 0 && seconds < 1e-3) return format_fixed(seconds * 1e6, 1) + " µs";
  if (seconds < 1) return format_fixed(seconds * 1000, 1) + " ms";
  if (seconds < 60) return format_fixed(seconds, 1) + " s";
  constexpr double day = 86'400;
  constexpr double year = 365.25 * day;
  if (seconds >= 2 * year) return format_three_digits(seconds / year) + " years";
  if (seconds >= 2 * day) return format_three_digits(seconds / day) + " days";
  const int64_t whole = std::llround(seconds);
  if (whole < 3600) return concat(whole / 60, "m", std::setfill('0'), std::setw(2), whole % 60, "s");
  return concat(whole / 3600, "h", std::setfill('0'), std::setw(2), whole / 60 % 60, "m");
}

}  // namespace skerry
