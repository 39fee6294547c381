#include "base/log.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <set>

#include "base/launcher.hpp"
#include "base/script_event.hpp"
#include "skerry/error.hpp"

namespace skerry {

void Log::line(std::string_view text) {
  if (style_ == Style::silent || manner_.is_brief) return;
  erase_bar();
  std::string all = line_start() + manner_.prefix;
  for (const char letter : text) all += letter == '\n' ? letter + manner_.prefix : std::string(1, letter);
  std::cout << all + "\n" << std::flush;
}

void Log::warn(std::string_view text, std::string_view topic) {
  static std::set<std::string> shown;
  if (style_ == Style::silent || !shown.emplace(text).second) return;
  if (manner_.is_first_mention && !manner_.is_first_mention(text)) return;
  ScriptEvent("warning").text("topic", topic).text("message", text).write();
  erase_bar();
  std::cerr << concat(line_start(), "skerry: warning: ", text, "\n");
}

void Log::bar(std::string_view text) {
  std::cout << concat("\r", text, "\033[K") << std::flush;
  bar_showing_ = true;
}

void Log::erase_bar() {
  if (bar_showing_) std::cout << "\r\033[K" << std::flush;
  bar_showing_ = false;
}

void show_error(std::string_view text) {
  ScriptEvent("error").text("message", text).write();
  std::cerr << concat("skerry: error: ", text, "\n");
}

bool output_is_terminal() {
  const char* term = std::getenv("TERM");
  if (::isatty(STDOUT_FILENO) == 0 || (term != nullptr && std::string_view(term) == "dumb")) return false;
  if (std::getenv("OMPI_COMM_WORLD_SIZE") == nullptr) return true;

  // mpirun gives each rank a pseudo-terminal even when its own output is a file, so ask about mpirun's.
  const std::optional<pid_t> mpirun = local_mpirun();
  if (!mpirun) return false;
  std::error_code unreadable;
  const std::string output =
      std::filesystem::read_symlink(concat("/proc/", *mpirun, "/fd/1"), unreadable).string();
  return output.starts_with("/dev/pts/") || output.starts_with("/dev/tty");
}

}  // namespace skerry
