#include <pybind11/stl.h>

#include "data/views.hpp"
#include "kernels/plain.hpp"
#include "python/adapters.hpp"

namespace skerry {
namespace {

class PythonDataset final : public Dataset {
 public:
  explicit PythonDataset(const py::handle& set)
      : set_(hold(py::reinterpret_borrow<py::object>(set))), size_(static_cast<int64_t>(py::len(set))) {}

  int64_t size() const override { return size_; }

  Batch load(std::span<const int64_t> examples, const Key& key) const override {
    seed_default_generator(at::kCPU, key);
    return in_python(ExitCode::failed, [&] {
      const py::tuple pair = bridge_module().attr("load_batch")(
          *set_, std::vector(examples.begin(), examples.end()), key.bits());
      return Batch{pair[0].cast<Tensor>(), pair[1].cast<Tensor>()};
    });
  }

 private:
  Held set_;
  int64_t size_;
};

}  // namespace

Data open_python_data(const FunctionName& factory, const Section& options, int nodes) {
  return in_python(ExitCode::bad_input, [&] {
    const py::tuple sets =
        bridge_module().attr("open_data")(python_path(factory.file), factory.name, options, nodes);
    Data data;
    std::vector<SharedDataset> val;
    for (const py::handle set : sets[0]) data.train.push_back(std::make_shared<PythonDataset>(set));
    for (const py::handle set : sets[1]) val.push_back(std::make_shared<PythonDataset>(set));
    if (!val.empty()) data.val = concatenate(val);
    return data;
  });
}

}  // namespace skerry
