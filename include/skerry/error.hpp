#pragma once

#include <cstdint>
#include <sstream>
#include <stdexcept>
#include <string>
#include <string_view>

namespace skerry {

/// Joins the printed forms of its arguments.
template <class... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

template <class Items>
std::string join(const Items& items, std::string_view separator = ", ") {
  std::string text;
  bool first = true;
  for (const auto& item : items) {
    text += concat(first ? "" : separator, item);
    first = false;
  }
  return text;
}

enum class ExitCode : uint8_t { finished = 0, failed = 1, bad_input = 2, diverged = 3, stopped = 75 };

/// Ends the run on every rank. The message is printed once, so it should give the place, what was
/// expected, what came and the remedy.
class Error : public std::runtime_error {
 public:
  template <class... Parts>
  explicit Error(ExitCode code, const Parts&... parts) : std::runtime_error(concat(parts...)), code_(code) {}

  ExitCode code() const { return code_; }

 private:
  ExitCode code_;
};

/// Something that the user must change: an option or an input file.
class InputError : public Error {
 public:
  template <class... Parts>
  explicit InputError(const char* start, const Parts&... rest) : Error(ExitCode::bad_input, start, rest...) {}
  template <class... Parts>
  explicit InputError(const std::string& start, const Parts&... rest) : InputError(start.c_str(), rest...) {}
};

/// Any other failure.
class RunError : public Error {
 public:
  template <class... Parts>
  explicit RunError(const char* start, const Parts&... rest) : Error(ExitCode::failed, start, rest...) {}
  template <class... Parts>
  explicit RunError(const std::string& start, const Parts&... rest) : RunError(start.c_str(), rest...) {}
};

}  // namespace skerry
