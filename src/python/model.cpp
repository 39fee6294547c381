#include <pybind11/stl.h>

#include "python/adapters.hpp"

namespace skerry {
namespace {

// One module serves all of a rank's nodes: before each pass, its parameters are pointed at that node's.
class PythonModel final : public Model {
 public:
  PythonModel(const FunctionName& factory, ModelSetup& setup) {
    const DataShape& data = setup.data();
    const py::dict facts(py::arg("vocab") = data.vocab, py::arg("context") = data.context,
                         py::arg("classes") = data.classes,
                         py::arg("input_shape") = py::tuple(py::cast(data.input)));
    module_ = hold(bridge_module().attr("BoundModule")(python_path(factory.file), factory.name,
                                                       setup.options(), facts, setup.key().bits()));

    for (const py::handle entry : module_->attr("entries")) {
      const auto name = entry.attr("name").cast<std::string>();
      const auto role = entry.attr("role").cast<std::string>();
      const auto tensor = entry.attr("tensor").cast<Tensor>();
      if (role == "weight") {
        const auto copy = [start = tensor.detach()](const Tensor& weight, const Key& /*key*/) {
          weight.copy_(start);
        };
        parameters_.emplace_back(
            tensor, setup.weight(name, tensor.sizes().vec(), copy, entry.attr("block").cast<int>()));
      } else if (role == "buffer") {
        buffers_.push_back(setup.buffer(name, tensor.detach().clone()));
      } else if (role == "frozen") {
        setup.constant(name, tensor.detach());
      } else {
        setup.tie(name, entry.attr("first_name").cast<std::string>(), /*is_saved=*/true);
      }
    }
  }

  Tensor loss(Pass& pass, const Batch& batch) const override {
    if (device_ != batch.inputs.device()) move_to(batch.inputs.device());
    for (const auto& [parameter, weight] : parameters_) {
      const Tensor own = pass[weight];
      parameter.set_data(own);
      parameter.mutable_grad() = own.grad();
    }
    std::vector<Tensor> buffers;
    buffers.reserve(buffers_.size());
    for (const Weight buffer : buffers_) buffers.push_back(pass[buffer]);
    return in_python(ExitCode::failed, [&] {
      const py::tuple results = module_->attr("forward")(buffers, py::make_tuple(batch.inputs, batch.targets),
                                                         pass.training(), pass.key().bits());
      if (!results[1].is_none()) pass.accuracy = results[1].cast<Tensor>();
      return results[0].cast<Tensor>();
    });
  }

 private:
  // Python puts torch.manual_seed off until it first uses the device, which would undo this pass's seed.
  void move_to(at::Device device) const {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const Tensor state = generator.get_state();
    in_python(ExitCode::failed, [&] { module_->attr("move_to")(device); });
    generator.set_state(state);
    device_ = device;
  }

  Held module_;
  mutable at::Device device_ = at::kCPU;
  std::vector<std::pair<Tensor, Weight>> parameters_;
  std::vector<Weight> buffers_;
};

}  // namespace

std::unique_ptr<Model> make_python_model(const FunctionName& factory, ModelSetup& setup) {
  return in_python(ExitCode::bad_input, [&] { return std::make_unique<PythonModel>(factory, setup); });
}

}  // namespace skerry
