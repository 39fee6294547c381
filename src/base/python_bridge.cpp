#include "base/python_bridge.hpp"

#include <dlfcn.h>

#include <array>
#include <climits>

#include "base/files.hpp"
#include "skerry/error.hpp"

namespace skerry {
namespace {

PythonBridge* started = nullptr;

std::filesystem::path bridge_library() { return library_folder() / "skerry/libskerry-python.so"; }

// In pip's package, Python has started the program, and torch may be in any folder.
bool is_within_python() { return ::dlsym(RTLD_DEFAULT, "Py_IsInitialized") != nullptr; }

void load_torchs_bindings() {
  std::array<char, PATH_MAX> folder{};
  ::dlinfo(::dlopen("libc10.so", RTLD_LAZY | RTLD_NOLOAD), RTLD_DI_ORIGIN, folder.data());
  ::dlopen(concat(folder.data(), "/libtorch_python.so").c_str(), RTLD_LAZY);
}

PythonBridge* start_bridge() {
  const auto library = bridge_library();
  if (!has_python_bridge()) {
    throw InputError(
        "this needs Python, and Skerry was built without it; build it again with -DSKERRY_PYTHON=ON");
  }
  const bool embeds = !is_within_python();
  if (!embeds) load_torchs_bindings();
  // Python's extension modules look for an embedded interpreter among the global symbols.
  void* handle = ::dlopen(library.c_str(), RTLD_NOW | (embeds ? RTLD_GLOBAL : RTLD_LOCAL));
  void* entry = handle == nullptr ? nullptr : ::dlsym(handle, "skerry_start_python");
  if (entry == nullptr) throw InputError("cannot load the Python bridge: ", ::dlerror());
  return reinterpret_cast<PythonBridge* (*)(const char*)>(entry)(library.parent_path().c_str());
}

}  // namespace

bool has_python_bridge() { return std::filesystem::exists(bridge_library()); }

bool is_python_started() { return started != nullptr; }

PythonBridge& python_bridge() {
  if (started == nullptr) started = start_bridge();
  return *started;
}

}  // namespace skerry
