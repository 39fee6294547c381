#include <pybind11/stl.h>

#include "models/module.hpp"
#include "python/adapters.hpp"

namespace skerry {
namespace {

// One module serves all of a rank's nodes: before each pass, its parameters are pointed at that node's.
class PythonModel final : public Module {
 public:
  PythonModel(const FunctionName& factory, ModelSetup& setup) {
    const DataShape& data = setup.data();
    const py::dict facts(py::arg("vocab") = data.vocab, py::arg("context") = data.context,
                         py::arg("classes") = data.classes,
                         py::arg("input_shape") = py::tuple(py::cast(data.input)));
    module_ = hold(bridge_module().attr("BoundModule")(python_path(factory.file), factory.name,
                                                       setup.options(), facts, setup.key().bits()));
    for (const py::handle entry : module_->attr("entries")) declare(entry, setup);
    for (const py::handle series : module_->attr("series"))
      series_.push_back(setup.series(series.attr("name").cast<std::string>(),
                                     series.attr("description").cast<std::string>(),
                                     series.attr("entries").cast<int64_t>()));
    settle_batchnorm(setup.options());
    // An argument of the factory that has this name is the factory's business.
    if (!module_->attr("arguments").contains("compile") && read_compile(setup.options()))
      module_->attr("compile")();
    weighing_ = module_->attr("weighing").cast<std::string>();
  }

  Tensor loss(Pass& pass, const Batch& batch) const override {
    return forward(pass, batch, /*weighs=*/false);
  }
  Tensor weighed_loss(Pass& pass, const Batch& batch) const override {
    return forward(pass, batch, /*weighs=*/true);
  }

  double loss_weight(const Batch& batch) const override {
    if (weighing_ != "stated")
      return static_cast<double>(weighing_ == "examples" ? batch.size() : batch.scored_targets());
    return call([&] { return module_->attr("stated_weight")(python_batch(batch)).cast<double>(); });
  }

  double count_flops(const Batch& batch, bool is_bf16) const override {
    return call([&] {
      return module_->attr("count_flops")(python_batch(batch), batch.inputs.numel() / batch.size(), is_bf16)
          .cast<double>();
    });
  }

  BlockOutline outline(const Batch& examples) const override {
    return call([&] {
      const py::tuple found = module_->attr("outline")(python_batch(examples), examples.size());
      return BlockOutline{found[0].cast<std::vector<double>>(), found[1].cast<std::vector<int64_t>>(),
                          found[2].cast<std::map<int, std::pair<int, int>>>(),
                          found[3].cast<std::map<std::pair<int, int>, double>>()};
    });
  }

  void finish_pass(Pass& pass) const override {
    for (const auto& [name, parameter, weight] : parameters_) {
      const Tensor own = pass[weight];
      if (parameter.sizes() != own.sizes() || (own.grad().defined() && !parameter.grad().is_same(own.grad())))
        throw InputError("the model reshapes its ", name, " or replaces its gradient; leave both to Skerry");
      if (!parameter.is_alias_of(own) || parameter.strides() != own.strides())
        own.variable_data().copy_(parameter.variable_data().clone());
    }
    if (!buffers_.empty()) call([&] { module_->attr("finish_pass")(buffers_of(pass)); });
  }

  void try_training(Pass& pass, const Batch& batch) const override {
    lend_weights(pass);
    call([&] { module_->attr("try_training")(buffers_of(pass), python_batch(batch)); });
    finish_pass(pass);
  }

  bool rehearse(Pass& pass, const Batch& first, const Batch& second) const override {
    lend_weights(pass);
    return call([&] {
      return module_->attr("rehearse")(buffers_of(pass), python_batch(first), python_batch(second))
          .cast<bool>();
    });
  }

  void choose_weighing(Pass& pass, const Batch& whole) const override {
    lend_weights(pass);
    const int64_t cut = whole.size() / 2;
    const std::array batches{whole.slice(0, cut), whole.slice(cut, whole.size())};
    const Batch again = whole.slice(0, whole.size());
    call([&] {
      py::list parts;
      for (const Batch& part : batches)
        parts.append(py::make_tuple(python_batch(part), part.scored_targets(), part.size()));
      const py::object adds_up = module_->attr("choose_weighing")(
          buffers_of(pass), std::vector{python_batch(whole), python_batch(again)}, parts);
      parts_add_up_ = parts_add_up_ && adds_up.cast<bool>();
      weighing_ = module_->attr("weighing").cast<std::string>();
    });
  }

  bool parts_add_up() const override { return parts_add_up_; }

  void require_unchanged() const override {
    call([&] { module_->attr("require_unchanged")(); });
  }

 private:
  struct Parameter {
    std::string name;
    Tensor tensor;
    Weight weight;
  };

  template <class Work>
  static std::invoke_result_t<Work> call(const Work& work) {
    return in_python(ExitCode::failed, work, /*refusal=*/ExitCode::bad_input);
  }

  // PyTorch's train() undoes eval(). A factory may have called that to freeze the statistics, or may only
  // have loaded a pretrained part, so the user must say which.
  void settle_batchnorm(const Section& options) const {
    const std::string wanted = read_batchnorm_in_eval(options);
    const auto names = module_->attr("norms_in_eval").cast<std::vector<std::string>>();
    options.used_only_if({"batchnorm-in-eval"},
                         {!names.empty(), "model.factory", "leaves a BatchNorm in eval mode"});
    if (!names.empty() && wanted == "refuse") {
      throw InputError(
          "the factory leaves the model's ", names.front(),
          " in eval mode, which train() would undo; set model.batchnorm-in-eval to keep to freeze "
          "its statistics, or to train to let them change");
    }
    module_->attr("keeps_norms_in_eval") = wanted == "keep";
  }

  void declare(const py::handle& entry, ModelSetup& setup) {
    const auto name = entry.attr("name").cast<std::string>();
    const auto role = entry.attr("role").cast<std::string>();
    const auto tensor = entry.attr("tensor").cast<Tensor>();
    if (role == "weight") {
      const auto copy = [start = tensor.detach()](const Tensor& weight, const Key& /*key*/) {
        weight.copy_(start);
      };
      parameters_.push_back(
          {name, tensor, setup.weight(name, tensor.sizes().vec(), copy, entry.attr("block").cast<int>())});
    } else if (role == "buffer") {
      buffers_.push_back(setup.buffer(name, tensor.detach().clone()));
    } else if (role == "frozen") {
      setup.constant(name, tensor.detach());
    } else {
      setup.tie(name, entry.attr("first_name").cast<std::string>(), /*is_saved=*/true);
    }
  }

  std::vector<Tensor> buffers_of(const Pass& pass) const {
    std::vector<Tensor> buffers;
    buffers.reserve(buffers_.size());
    for (const Weight buffer : buffers_) buffers.push_back(pass[buffer]);
    return buffers;
  }

  void lend_weights(const Pass& pass) const {
    has_cuts_ = has_cuts_ || pass.at_cuts();
    if (has_cuts_) {
      call([&] {
        module_->attr("set_at_cuts")(pass.at_cuts() ? py::object(py::cpp_function(pass.at_cuts()))
                                                    : py::none());
      });
    }
    if (const at::Device device = pass[parameters_.front().weight].device(); device != device_) {
      call([&] { module_->attr("move_to")(device); });
      device_ = device;
    }
    for (const auto& [name, parameter, weight] : parameters_) {
      const Tensor own = pass[weight];
      parameter.set_data(own);
      parameter.mutable_grad() = own.grad();
    }
  }

  Tensor forward(Pass& pass, const Batch& batch, bool weighs) const {
    lend_weights(pass);
    return call([&] {
      const py::tuple results = module_->attr("forward")(buffers_of(pass), python_batch(batch),
                                                         pass.training(), pass.key().bits(), weighs);
      if (!results[1].is_none()) pass.accuracy = results[1].cast<Tensor>();
      if (!results[2].is_none()) pass.loss_weight = results[2].cast<Tensor>();
      for (const auto& [number, values] : results[3].cast<std::map<size_t, Tensor>>())
        pass.record(series_.at(number), values);
      return results[0].cast<Tensor>();
    });
  }

  Held module_;
  mutable at::Device device_ = at::kCPU;
  mutable std::string weighing_;
  mutable bool parts_add_up_ = true;
  mutable bool has_cuts_ = false;
  std::vector<Parameter> parameters_;
  std::vector<Weight> buffers_;
  std::vector<Series> series_;
};

}  // namespace

std::unique_ptr<Model> make_python_model(const FunctionName& factory, ModelSetup& setup) {
  return in_python(ExitCode::bad_input, [&] { return std::make_unique<PythonModel>(factory, setup); });
}

}  // namespace skerry
