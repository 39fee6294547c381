#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace skerry {

/// One line of JSON for the script that started the program, which names a file for these lines in
/// SKERRY_EVENTS. docs/output.md lists them. Fields keep their order, so that a shell can match the first
/// few.
class ScriptEvent {
 public:
  explicit ScriptEvent(std::string_view name);

  ScriptEvent& text(std::string_view key, std::string_view value);
  ScriptEvent& number(std::string_view key, std::optional<int64_t> value);
  ScriptEvent& texts(std::string_view key, const std::map<std::string, std::string>& values);

  /// Appends the line to the file, if there is one.
  void write() const;

 private:
  ScriptEvent& add(std::string_view key, std::string_view json);

  std::string line_;
};

/// From now on this process appends its events to that file instead.
void redirect_events(const std::string& file);

}  // namespace skerry
