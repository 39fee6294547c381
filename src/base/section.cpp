#include "skerry/section.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "base/csv.hpp"
#include "base/file_sets.hpp"
#include "base/files.hpp"
#include "base/options.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"

namespace skerry {
namespace {

bool contains(const Range& range, double value) {
  return (range.excludes_low ? value > range.low : value >= range.low) &&
         (range.excludes_high ? value < range.high : value <= range.high);
}

std::string describe(const Range& range) {
  std::vector<std::string> parts;
  if (std::isfinite(range.low))
    parts.push_back((range.excludes_low ? "above " : "at least ") + format_real(range.low));
  if (std::isfinite(range.high))
    parts.push_back((range.excludes_high ? "below " : "at most ") + format_real(range.high));
  return join(parts, " and ");
}

// Numbers and keywords cannot hold '#' or ';', so there a comment needs no space before it.
std::string_view without_comment(std::string_view text) {
  const size_t mark = text.find_first_of("#;");
  const bool separates_numbers = mark != std::string_view::npos && mark + 1 < text.size() &&
                                 std::isdigit(static_cast<unsigned char>(text[mark + 1])) != 0;
  return separates_numbers ? text : text.substr(0, mark);
}

std::string number_hint(const std::string& text) {
  return text.find_first_of(",. ") == std::string::npos ? ""
                                                        : "; use '.' for decimals and no thousands separator";
}

}  // namespace

Section::Section(Options& options, std::string name) : options_(&options), name_(std::move(name)) {}

Section Section::with_defaults(Defaults defaults) const {
  Section section = *this;
  defaults.merge(section.defaults_);
  section.defaults_ = std::move(defaults);
  return section;
}

Section Section::with_effect(Effect effect) const {
  Section section = *this;
  section.effect_ = effect;
  return section;
}

Section Section::sibling(std::string name) const { return {*options_, std::move(name)}; }

std::string Section::declare(const std::string& name, const std::string& type, std::string fallback,
                             const std::string& help) const {
  if (defaults_.contains(name)) fallback = defaults_.at(name);
  fallback = options_->default_or(key(name), fallback);
  const Setting* given = options_->given(key(name));
  std::string text = given == nullptr ? fallback : given->text;
  options_->declare({key(name), type, fallback, help, text, effect_});
  return text;
}

void Section::refuse(const std::string& name, const std::string& complaint) const {
  throw InputError(place_prefix(options_->given(key(name))), key(name), " ", complaint);
}

int64_t Section::resolve(const std::string& name, int64_t value) const {
  options_->resolve(key(name), std::to_string(value));
  return value;
}

void Section::resolve(const std::string& name, std::string text) const {
  options_->resolve(key(name), std::move(text));
}

std::string Section::respell(const std::string& name, const Spelling& spelling) const {
  options_->respell(key(name), spelling);
  const Option* option = options_->find(key(name));
  return option == nullptr ? "" : option->value;
}

void Section::used_only_if(const std::vector<std::string>& names, const Condition& condition) const {
  for (const std::string& name : names) options_->add_condition(key(name), condition);
}

bool Section::is_set(const std::string& name) const { return options_->given(key(name)) != nullptr; }

void Section::forget_if_before(const std::string& name, const std::string& broader) const {
  const Setting* own = options_->given(key(name));
  const Setting* other = options_->given(key(broader));
  if (own != nullptr && other != nullptr && own->layer < other->layer && !other->text.empty())
    options_->omit(key(name));
}

int64_t Section::to_integer(const std::string& name, const std::string& text, const Range& range) const {
  const auto value = parse_integer(without_comment(text));
  if (!value) refuse(name, concat("must be a whole number, got '", text, "'", number_hint(text)));
  if (!contains(range, static_cast<double>(*value)))
    refuse(name, concat("must be ", describe(range), ", got ", text));
  return resolve(name, *value);
}

double Section::to_real(const std::string& name, const std::string& text, const Range& range) const {
  const auto value = parse_real(without_comment(text));
  if (!value) refuse(name, concat("must be a finite number, got '", text, "'", number_hint(text)));
  if (!contains(range, *value)) refuse(name, concat("must be ", describe(range), ", got ", text));
  options_->resolve(key(name), format_real(*value));
  return *value;
}

int64_t Section::integer(const std::string& name, int64_t fallback, const std::string& help,
                         Range range) const {
  return to_integer(name, declare(name, "integer", std::to_string(fallback), help), range);
}

double Section::seconds(const std::string& name, const std::string& fallback, const std::string& help) const {
  const std::string typed = text(name, fallback, help);
  const std::string spelled = respell(name, spell_interval);
  const auto value = spelled == "0" ? 0 : parse_seconds(spelled);
  if (!value) refuse(name, concat("must be a time with its unit, such as 90s or 10min, got '", typed, "'"));
  return *value;
}

std::vector<int64_t> Section::integers(const std::string& name, int64_t fallback, const std::string& help,
                                       Range range) const {
  const std::string text = declare(name, "integers", std::to_string(fallback), help);
  const std::vector<std::string> items = split(without_comment(text), ',');
  // An item with a leading zero comes from a thousands separator.
  const auto is_doubtful = [](const std::string& item) { return item.empty() || item.starts_with('0'); };
  if (items.size() < 2 || std::ranges::any_of(items, is_doubtful)) return {to_integer(name, text, range)};
  std::vector<int64_t> numbers;
  numbers.reserve(items.size());
  for (const std::string& item : items) numbers.push_back(to_integer(name, item, range));
  resolve(name, join(numbers));
  return numbers;
}

double Section::real(const std::string& name, double fallback, const std::string& help, Range range) const {
  return to_real(name, declare(name, "number", format_real(fallback), help), range);
}

std::optional<int64_t> Section::integer_or(const std::string& name, const std::string& absent,
                                           const std::string& help, Range range) const {
  const std::string text = declare(name, "integer|" + absent, absent, help);
  if (keyword(without_comment(text)) != absent) return to_integer(name, text, range);
  options_->resolve(key(name), absent);
  return std::nullopt;
}

std::optional<double> Section::real_or(const std::string& name, const std::string& absent,
                                       const std::string& help, Range range) const {
  const std::string text = declare(name, "number|" + absent, absent, help);
  if (keyword(without_comment(text)) != absent) return to_real(name, text, range);
  options_->resolve(key(name), absent);
  return std::nullopt;
}

bool Section::flag(const std::string& name, bool fallback, const std::string& help) const {
  static const std::map<std::string, bool> words{{"true", true}, {"yes", true},    {"on", true},
                                                 {"1", true},    {"false", false}, {"no", false},
                                                 {"off", false}, {"0", false}};
  const std::string text = declare(name, "true|false", fallback ? "true" : "false", help);
  const auto word = words.find(keyword(without_comment(text)));
  if (word == words.end()) refuse(name, concat("must be true or false, got '", text, "'"));
  options_->resolve(key(name), word->second ? "true" : "false");
  return word->second;
}

std::string Section::choice(const std::string& name, const std::string& fallback,
                            const std::vector<std::string>& choices, const std::string& help) const {
  const std::string text = declare(name, join(choices, "|"), fallback, help);
  std::string word = keyword(without_comment(text));
  if (std::ranges::find(choices, word) == choices.end()) {
    refuse(name, concat("must be one of ", join(choices), ", got '", text, "'", suggestion(word, choices)));
  }
  options_->resolve(key(name), word);
  return word;
}

std::string Section::text(const std::string& name, const std::string& fallback,
                          const std::string& help) const {
  return declare(name, "text", fallback, help);
}

std::vector<std::string> Section::list(const std::string& name, const std::string& help) const {
  auto items = split(declare(name, "list", "", help), ',');
  std::erase(items, "");
  options_->resolve(key(name), join(items));
  return items;
}

// The last part is kept as it is, even if it is a link, since its name tells the format.
fs::path Section::locate(const std::string& name, const std::string& text, bool may_be_many) const {
  const Setting* given = options_->given(key(name));
  const fs::path written = fs::absolute((given == nullptr ? fs::path() : given->folder) / expand_home(text));
  std::error_code error;
  fs::path path = fs::is_directory(written, error)
                      ? fs::canonical(written)
                      : fs::weakly_canonical(written.parent_path(), error) / written.filename();
  const std::vector<fs::path> files = may_be_many               ? files_at(path)
                                      : fs::exists(path, error) ? std::vector{path}
                                                                : std::vector<fs::path>();
  if (files.empty()) {
    std::string hint =
        fs::is_directory(path, error) ? "it is a folder with no .npy, .bin or .txt file" : "No such file";
    if (given != nullptr && !given->place.empty())
      hint += "; a path in a config starts from the config's folder";
    if (given != nullptr && !given->comment.empty()) hint += ", and needs quotes if it holds ' #' or ' ;'";
    refuse(name, concat("names ", written.lexically_normal(), ": ", hint));
  }
  options_->resolve(key(name), path.string(), files);
  return path;
}

fs::path Section::input_path(const std::string& name, const std::string& help) const {
  const std::string text = declare(name, "path", "", help);
  return text.empty() ? fs::path() : locate(name, text, false);
}

// A comma may also be part of one file's name.
std::vector<fs::path> Section::input_paths(const std::string& name, const std::string& help) const {
  const std::string text = declare(name, "path, ...", "", help);
  const Setting* given = options_->given(key(name));
  std::error_code absent;
  const bool is_one = given != nullptr && fs::is_regular_file(given->folder / expand_home(text), absent);
  std::vector<fs::path> paths;
  std::vector<std::string> texts;
  for (const std::string& item : is_one ? std::vector{text} : split(text, ',')) {
    if (item.empty()) continue;
    const fs::path path = locate(name, item, false);
    if (std::ranges::find(paths, path) != paths.end()) continue;
    texts.push_back(paths.emplace_back(path).string());
  }
  options_->resolve(key(name), join(texts), paths);
  return paths;
}

std::vector<fs::path> Section::input_files(const std::string& name, const std::string& help) const {
  const std::string text = declare(name, "paths", "", help);
  return text.empty() ? std::vector<fs::path>() : files_at(locate(name, text, true));
}

std::pair<std::string, std::vector<CsvRow>> Section::choice_or_table(const std::string& name,
                                                                     const std::vector<std::string>& words,
                                                                     const std::string& help) const {
  const std::string text = declare(name, "text", words.front(), help);
  if (const std::string word = keyword(without_comment(text)); std::ranges::count(words, word) > 0) {
    resolve(name, word);
    return {word, {}};
  }
  const Setting* given = options_->given(key(name));
  std::error_code absent;
  if (text.find_first_of("./") == std::string::npos &&
      (text.empty() || !fs::exists(given->folder / text, absent)))
    refuse(name,
           concat("must be one of ", join(words), " or a file, got '", text, "'", suggestion(text, words)));
  const fs::path path = locate(name, text, false);
  return {"", parse_csv(read_file(path), path.string())};
}

FunctionName Section::input_function(const std::string& name, const std::string& help) const {
  const std::string text = declare(name, "file.py:function", "", help);
  if (text.empty()) return {};
  const size_t colon = text.rfind(':');
  if (colon == std::string::npos || colon + 1 == text.size())
    refuse(name, concat("must be FILE.py:FUNCTION, such as my.py:make; got '", text, "'"));
  FunctionName function{locate(name, text.substr(0, colon), false), text.substr(colon + 1)};
  options_->resolve(key(name), concat(function.file.string(), ":", function.name), {function.file});
  return function;
}

}  // namespace skerry
