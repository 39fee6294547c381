#pragma once

#include <torch/csrc/utils/pybind.h>

#include <filesystem>
#include <memory>
#include <optional>

#include "skerry/error.hpp"

namespace skerry {

namespace py = pybind11;

/// The Python half of the bridge. Like all Python objects, it needs the GIL.
py::module_ bridge_module();

/// A Python object that may be copied and dropped without the GIL.
using Held = std::shared_ptr<py::object>;
Held hold(py::object object);

/// A path as Python spells it, also where its bytes are not UTF-8.
py::str python_path(const std::filesystem::path& path);

std::string describe(const py::error_already_set& error);

/// Runs `work` with the GIL, and turns a Python exception into an Error that holds its traceback. `refusal`
/// is the code for one that Skerry's own code has raised, if that is another.
template <class Work>
auto in_python(ExitCode code, const Work& work, std::optional<ExitCode> refusal = {}) {
  const py::gil_scoped_acquire gil;
  PyErr_Clear();  // a backward pass that failed in Python code leaves its exception set
  try {
    return work();
  } catch (const py::error_already_set& error) {
    const bool is_refusal = refusal && error.matches(py::module_::import("_skerry").attr("Refusal"));
    throw Error(is_refusal ? *refusal : code, describe(error));
  }
}

/// Fills the module _skerry, through which the Python half calls this one.
void bind_module(py::module_& module);

/// Embeds a Python, unless one has started the program.
void start_interpreter(const std::string& module_folder);

}  // namespace skerry
