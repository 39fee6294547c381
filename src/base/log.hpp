#pragma once

#include <string_view>

namespace skerry {

/// Where a run's messages go. Only rank 0's are shown.
class Log {
 public:
  enum class Style : unsigned char { silent, lines, bar };

  explicit Log(Style style) : style_(style) {}
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log() { erase_bar(); }

  bool has_bar() const { return style_ == Style::bar; }

  void line(std::string_view text);

  /// While it is brief, it leaves lines out. Warnings and the bar still show.
  void set_brief(bool is_brief) { is_brief_ = is_brief; }

  /// Shows each distinct warning once in a process. A script can tell a warning by its
  /// `topic`.
  void warn(std::string_view text, std::string_view topic = "");

  /// Redraws the terminal's last line.
  void bar(std::string_view text);

 private:
  void erase_bar();

  Style style_;
  bool bar_showing_ = false;
  bool is_brief_ = false;
};

/// Reports the error that ends the program.
void show_error(std::string_view text);

/// Whether a person is watching standard output, also where it passes through mpirun.
bool output_is_terminal();

}  // namespace skerry
