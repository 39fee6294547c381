#include "python/interpreter.hpp"

#include <pybind11/embed.h>

#include <cstdlib>
#include <utility>

namespace skerry {

// Importing torch makes no garbage, and looking for some takes a fifth of that time.
py::module_ bridge_module() {
  static bool is_loaded = false;
  if (std::exchange(is_loaded, true)) return py::module_::import("skerry._bridge");
  const py::module_ collector = py::module_::import("gc");
  collector.attr("disable")();
  py::module_ bridge = py::module_::import("skerry._bridge");
  collector.attr("freeze")();
  collector.attr("enable")();
  return bridge;
}

Held hold(py::object object) {
  return {new py::object(std::move(object)), [](py::object* held) {
            const py::gil_scoped_acquire gil;
            delete held;
          }};
}

py::str python_path(const std::filesystem::path& path) {
  return py::module_::import("os").attr("fsdecode")(py::bytes(path.string()));
}

std::string describe(const py::error_already_set& error) {
  try {
    return bridge_module()
        .attr("describe")(error.value(), error.trace() ? error.trace() : py::none())
        .cast<std::string>();
  } catch (const py::error_already_set&) {
    return concat(error.what(), "; this Python needs numpy, and the same torch as this build");
  }
}

// It is never finalised: tensors that it knows of live until the process ends.
void start_interpreter(const std::string& module_folder) {
#ifdef SKERRY_PYTHON_EXECUTABLE
  const char* chosen = std::getenv("SKERRY_PYTHON");
  PyConfig config;
  PyConfig_InitPythonConfig(&config);
  PyConfig_SetBytesString(&config, &config.program_name,
                          chosen == nullptr ? SKERRY_PYTHON_EXECUTABLE : chosen);
  config.install_signal_handlers = 0;
  config.buffered_stdio = 0;
  config.parse_argv = 0;
  py::initialize_interpreter(&config, 0, nullptr, /*add_program_dir_to_path=*/false);
  PyEval_SaveThread();
#endif
  const py::gil_scoped_acquire gil;
  const py::module_ sys = py::module_::import("sys");
  // An executable's own copy of the package comes first, since pip may have installed another version.
  sys.attr("path").attr("insert")(0, python_path(module_folder));
  auto bindings = py::reinterpret_steal<py::module_>(PyModule_New("_skerry"));
  bind_module(bindings);
  sys.attr("modules")["_skerry"] = bindings;
}

}  // namespace skerry
