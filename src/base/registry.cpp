#include "base/registry.hpp"

#include "skerry/error.hpp"
#include "skerry/registry.hpp"

namespace skerry {
namespace {

std::string& duplicate() {
  static std::string name;
  return name;
}

}  // namespace

void report_duplicate_keyword(const std::string& name) { duplicate() = name; }

std::map<std::filesystem::path, std::set<std::string>>& plugin_keywords() {
  static std::map<std::filesystem::path, std::set<std::string>> keywords;
  return keywords;
}

void require_unique_keywords() {
  if (!duplicate().empty()) {
    throw InputError("the keyword '", duplicate(), "' is registered twice; rename it in the plug-in");
  }
}

}  // namespace skerry
