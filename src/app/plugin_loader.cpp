#include "app/plugin_loader.hpp"

#include <dlfcn.h>

#include <algorithm>

#include "base/files.hpp"
#include "base/python_bridge.hpp"
#include "base/registry.hpp"
#include "skerry/error.hpp"
#include "skerry/plugin.hpp"

namespace skerry {

namespace {

void load_library(const fs::path& path) {
  // The stamp is read from the file, because loading a library that does not match could already crash.
  constexpr std::string_view expected = SKERRY_PLUGIN_STAMP;
  const std::string_view label = expected.substr(0, expected.find(' ') + 1);
  const MappedFile file(path);
  const size_t start = file.bytes().find(label);
  if (start == std::string_view::npos) {
    throw InputError("run.plugin: ", path,
                     " is not a Skerry plug-in; one of its files must include <skerry/plugin.hpp>");
  }
  const std::string_view stamp =
      file.bytes().substr(start, std::min<size_t>(file.bytes().find('\0', start) - start, 100));
  if (stamp != expected) {
    throw InputError("run.plugin: ", path, " was built for ", stamp.substr(label.size()),
                     ", and this Skerry has ", expected.substr(label.size()), "; build it again");
  }
  // A plug-in that was not linked to the library looks for its symbols among the global ones.
  constexpr const char* core = "libskerry.so";
  if (file.bytes().find(core) == std::string_view::npos)
    ::dlopen((library_folder() / core).c_str(), RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  if (::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL) == nullptr) throw InputError("run.plugin: ", ::dlerror());
}

// A word counts once for each registry that has it.
std::multiset<std::string> all_keywords() {
  std::multiset<std::string> all;
  for (const auto& names : {stages().names(), strategies().names(), optimizers().names(), codecs().names(),
                            merge_rules().names(), models().names(), data_sources().names()}) {
    all.insert(names.begin(), names.end());
  }
  return all;
}

}  // namespace

void load_plugin(const fs::path& path) {
  const std::multiset<std::string> before = all_keywords();
  if (path.extension() == ".py") {
    python_bridge().load_plugin(path);
  } else {
    load_library(path);
  }
  require_unique_keywords();
  std::set<std::string>& own = plugin_keywords()[path];
  std::ranges::set_difference(all_keywords(), before, std::inserter(own, own.end()));
}

}  // namespace skerry
