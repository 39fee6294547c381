#include "base/script_event.hpp"

#include <cstdlib>
#include <fstream>
#include <iomanip>
#include <vector>

#include "base/strings.hpp"
#include "skerry/error.hpp"

namespace skerry {
namespace {

// A path need not be UTF-8, and the JSON library would refuse or replace such bytes. Here they pass through.
std::string json_string(std::string_view text) {
  std::string json = "\"";
  for (const char letter : text) {
    if (static_cast<unsigned char>(letter) < ' ' || letter == '"' || letter == '\\') {
      json += concat("\\u", std::hex, std::setfill('0'), std::setw(4), int{letter});
    } else {
      json += letter;
    }
  }
  return json + '"';
}

}  // namespace

ScriptEvent::ScriptEvent(std::string_view name) : line_(R"({"event":)" + json_string(name)) {}

ScriptEvent& ScriptEvent::add(std::string_view key, std::string_view json) {
  line_ += concat(",", json_string(key), ":", json);
  return *this;
}

ScriptEvent& ScriptEvent::text(std::string_view key, std::string_view value) {
  return add(key, json_string(value));
}

ScriptEvent& ScriptEvent::number(std::string_view key, std::optional<int64_t> value) {
  return add(key, value ? std::to_string(*value) : "null");
}

ScriptEvent& ScriptEvent::texts(std::string_view key, const std::map<std::string, std::string>& values) {
  std::vector<std::string> entries;
  entries.reserve(values.size());
  for (const auto& [name, value] : values) entries.push_back(json_string(name) + ":" + json_string(value));
  return add(key, concat("{", join(entries, ","), "}"));
}

void ScriptEvent::write() const {
  if (const char* file = std::getenv("SKERRY_EVENTS")) std::ofstream(file, std::ios::app) << line_ + "}\n";
}

void redirect_events(const std::string& file) { ::setenv("SKERRY_EVENTS", file.c_str(), 1); }

}  // namespace skerry
