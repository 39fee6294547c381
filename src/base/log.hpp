#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace skerry {

/// Where a run's messages go. Only those of its first rank are shown.
class Log {
 public:
  /// A log `beside_bar` has lines, on a terminal where another process draws a bar.
  enum class Style : unsigned char { silent, lines, bar, beside_bar };

  /// How the messages of one run of a sweep are shown.
  struct Manner {
    bool is_brief = false;  ///< it leaves lines out; warnings and the bar still show
    std::string prefix;     ///< of each line
    std::function<bool(std::string_view)> is_first_mention;  ///< of a warning, among all the processes
  };

  class Scope {
   public:
    Scope(Log& log, Manner manner) : log_(&log) { log.manner_ = std::move(manner); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { log_->manner_ = {}; }

   private:
    Log* log_;
  };

  explicit Log(Style style) : style_(style) {}
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log() { erase_bar(); }

  bool has_bar() const { return style_ == Style::bar; }

  void line(std::string_view text);

  /// Shows each distinct warning once in a process. A script can tell a warning by its
  /// `topic`.
  void warn(std::string_view text, std::string_view topic = "");

  /// Redraws the terminal's last line.
  void bar(std::string_view text);

 private:
  void erase_bar();
  std::string line_start() const { return style_ == Style::beside_bar ? "\r\033[K" : ""; }

  Style style_;
  bool bar_showing_ = false;
  Manner manner_;
};

/// Reports the error that ends the program.
void show_error(std::string_view text);

/// Whether a person is watching standard output, also where it passes through mpirun.
bool output_is_terminal();

}  // namespace skerry
