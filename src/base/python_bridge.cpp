#include "base/python_bridge.hpp"

#include <dlfcn.h>

#include "skerry/error.hpp"

namespace skerry {
namespace {

PythonBridge* started = nullptr;

std::filesystem::path bridge_library() {
  Dl_info self{};
  ::dladdr(reinterpret_cast<void*>(&python_bridge), &self);
  return std::filesystem::absolute(self.dli_fname).parent_path() / "skerry/libskerry-python.so";
}

PythonBridge* start_bridge() {
  const auto library = bridge_library();
  if (!has_python_bridge()) {
    throw InputError(
        "this needs Python, and Skerry was built without it; build it again with -DSKERRY_PYTHON=ON");
  }
  // Global, because Python's extension modules look for the interpreter's symbols there.
  void* handle = ::dlopen(library.c_str(), RTLD_NOW | RTLD_GLOBAL);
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
