#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace skerry {

class Options;

/// The values that a numeric option accepts.
struct Range {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  bool excludes_low = false;
  bool excludes_high = false;

  static Range at_least(double low) { return {.low = low}; }
  static Range positive() { return {.low = 0, .excludes_low = true}; }
  static Range between(double low, double high) { return {.low = low, .high = high}; }
  static Range below_one() { return {.low = 0, .high = 1, .excludes_high = true}; }
};

/// What an option can change. That decides whether it may differ between two starts of a run, and between the
/// seeds of one arm.
enum class Effect : uint8_t {
  training,   ///< the losses and the weights
  rounding,   ///< their last bits or dropout masks; a resumed run keeps what "auto" first came to
  measuring,  ///< only what is recorded
  clock,      ///< only the simulated times
  launch,     ///< no result, so it may change from one start to the next
  unused,     ///< nothing in this run
};

/// Gives the one spelling of a value that can be written in several ways. It returns other text as it is.
using Spelling = std::function<std::string(const std::string&)>;

/// A function in a Python file.
struct FunctionName {
  std::filesystem::path file;
  std::string name;
};

/// One row of a table that a user has written.
struct CsvRow {
  std::string place;  ///< such as "links.csv:3"
  std::vector<std::string> cells;

  /// "" beyond the row's end.
  std::string cell(size_t column) const { return column < cells.size() ? cells[column] : ""; }
};

/// What must hold for an option to do anything. A message reads "... has no effect unless <key> <state>".
struct Condition {
  bool holds = true;
  std::string key{};    ///< the option that decides it, such as "data.partition"
  std::string state{};  ///< what that option must be, such as "is dirichlet" or "is above 0"
};

/// The options under one [section]. Reading an option also declares it, which is where --help, validation
/// and the saved config come from, so a component reads all of its options in its constructor.
/// Every reader throws InputError for a bad value.
class Section {
 public:
  using Defaults = std::map<std::string, std::string>;

  Section(Options& options, std::string name);

  /// The same section, with other defaults for the named options than their readers give.
  [[nodiscard]] Section with_defaults(Defaults defaults) const;

  /// The same section, for options that have another effect than Effect::training.
  [[nodiscard]] Section with_effect(Effect effect) const;
  [[nodiscard]] Section sibling(std::string name) const;

  int64_t integer(const std::string& name, int64_t fallback, const std::string& help, Range range = {}) const;
  double real(const std::string& name, double fallback, const std::string& help, Range range = {}) const;
  bool flag(const std::string& name, bool fallback, const std::string& help) const;
  std::string choice(const std::string& name, const std::string& fallback,
                     const std::vector<std::string>& choices, const std::string& help) const;
  std::string text(const std::string& name, const std::string& fallback, const std::string& help) const;

  /// A time with its unit, in seconds. 0 needs no unit.
  double seconds(const std::string& name, const std::string& fallback, const std::string& help) const;

  /// One number, or several with commas between them.
  std::vector<int64_t> integers(const std::string& name, int64_t fallback, const std::string& help,
                                Range range = {}) const;

  /// Comma-separated items; none by default.
  std::vector<std::string> list(const std::string& name, const std::string& help) const;

  /// The absolute path of a file that exists, or an empty path if none is given.
  std::filesystem::path input_path(const std::string& name, const std::string& help) const;

  /// The same for a comma-separated list of files.
  std::vector<std::filesystem::path> input_paths(const std::string& name, const std::string& help) const;

  /// The same for a file, a folder or a pattern with * and ?, in the order of the numbers in their names.
  std::vector<std::filesystem::path> input_files(const std::string& name, const std::string& help) const;

  /// The same for FILE:FUNCTION.
  FunctionName input_function(const std::string& name, const std::string& help) const;

  /// One of the words, of which the first is the default. Anything else names a CSV file, and this then gives
  /// an empty word and the file's rows.
  std::pair<std::string, std::vector<CsvRow>> choice_or_table(const std::string& name,
                                                              const std::vector<std::string>& words,
                                                              const std::string& help) const;

  /// A number, or nothing where the value is the word `absent` (such as "auto"), which is the default.
  std::optional<int64_t> integer_or(const std::string& name, const std::string& absent,
                                    const std::string& help, Range range = {}) const;
  std::optional<double> real_or(const std::string& name, const std::string& absent, const std::string& help,
                                Range range = {}) const;

  /// Records what an automatic option came to, for the saved config. Returns `value`.
  int64_t resolve(const std::string& name, int64_t value) const;
  void resolve(const std::string& name, std::string text) const;

  /// Has the saved config spell a text or a list option in one way, so that equal runs compare as equal.
  /// Returns the value in that spelling.
  std::string respell(const std::string& name, const Spelling& spelling) const;

  /// Says that the named options, which have been read, do nothing unless the condition holds. A run that
  /// gives one of them another value than its default is then refused.
  void used_only_if(const std::vector<std::string>& names, const Condition& condition) const;

  /// Whether the user has given the option a value.
  bool is_set(const std::string& name) const;

  /// Drops the user's value for `name` if a later source sets `broader`, such as a preset that covers it.
  void forget_if_before(const std::string& name, const std::string& broader) const;

  /// Throws an InputError that names the option and where it was set: "<place>: <key> <complaint>".
  [[noreturn]] void refuse(const std::string& name, const std::string& complaint) const;

  std::string key(const std::string& name) const { return name_ + "." + name; }

 private:
  std::string declare(const std::string& name, const std::string& type, std::string fallback,
                      const std::string& help) const;
  std::filesystem::path locate(const std::string& name, const std::string& text, bool may_be_many) const;
  int64_t to_integer(const std::string& name, const std::string& text, const Range& range) const;
  double to_real(const std::string& name, const std::string& text, const Range& range) const;

  Options* options_;
  std::string name_;
  Defaults defaults_;
  Effect effect_ = Effect::training;
};

}  // namespace skerry
