#include <pybind11/stl.h>

#include "python/adapters.hpp"

namespace skerry {
namespace {

struct Request {
  std::string operation;
  std::vector<int> members;
  Tensor values;
  int source;
  Billing billing;
  std::vector<int> targets;
  const Merger* merger;  // the stage holds it
};

std::function<void(const Tensor&)> requantiser_of(const py::object& function) {
  if (function.is_none()) return {};
  return [held = hold(function)](const Tensor& result) {
    in_python(ExitCode::failed, [&] { bridge_module().attr("requantise")(*held, result); });
  };
}

// Only an exchange has senders.
Received serve(const Request& request, Node& node) {
  const Group group = node.group(request.members);
  if (request.operation == "gather") return {{}, group.gather(request.values, request.billing)};
  if (request.operation == "exchange")
    return group.exchange(request.values, request.targets, request.billing);
  if (request.operation == "merge") request.merger->merge(group, request.values, request.billing);
  if (request.operation == "sum") group.sum(request.values, request.billing);
  if (request.operation == "mean") group.mean(request.values, request.billing);
  if (request.operation == "mean_via_master") group.mean_via_master(request.values, request.billing);
  if (request.operation == "broadcast") group.broadcast(request.values, request.source, request.billing);
  return {{}, request.values};
}

// The step is a generator that yields its collectives. They are made here, between two of its turns, so no
// Python frame is on the stack, and the GIL is free, when the node's fiber pauses.
class PythonStage final : public Stage {
 public:
  explicit PythonStage(Held stage) : stage_(std::move(stage)) {}

  void step(Node& node) override {
    const Held turns =
        in_python(ExitCode::failed, [&] { return hold(bridge_module().attr("StageTurns")(*stage_, &node)); });
    for (Received result;;) {
      const auto request = in_python(ExitCode::failed, [&]() -> std::optional<Request> {
        const py::object next = turns->attr("resume")(
            result.values.defined() ? py::cast(result.values) : py::none(), result.senders);
        if (next.is_none()) return std::nullopt;
        return Request{next.attr("operation").cast<std::string>(),
                       next.attr("members").cast<std::vector<int>>(),
                       next.attr("values").cast<Tensor>(),
                       next.attr("source").cast<int>(),
                       {next.attr("bytes").cast<std::optional<int64_t>>(),
                        next.attr("as_gather").cast<bool>(), next.attr("overlap").cast<int64_t>(),
                        next.attr("during_backward").cast<bool>(), requantiser_of(next.attr("requantise")),
                        next.attr("origin").cast<std::optional<Tensor>>().value_or(Tensor()),
                        next.attr("stays_intact").cast<bool>()},
                       next.attr("to").cast<std::vector<int>>(),
                       next.attr("merger").cast<const Merger*>()};
      });
      if (!request) return;
      result = serve(*request, node);
    }
  }

  void on_master(const Tensor& mean, int64_t step) override {
    in_python(ExitCode::failed, [&] {
      if (py::hasattr(*stage_, "on_master")) stage_->attr("on_master")(mean, step);
    });
  }

 private:
  Held stage_;
};

class PythonOptimizer final : public Optimizer {
 public:
  explicit PythonOptimizer(Held optimizer) : optimizer_(std::move(optimizer)) {}

  void step(const Tensor& params, const Tensor& grads, double lr) override {
    in_python(ExitCode::failed,
              [&] { bridge_module().attr("step_optimizer")(*optimizer_, params, grads, lr); });
  }

  void set_missed_steps(const std::map<std::string, int64_t>& by_name) override {
    in_python(ExitCode::failed, [&] {
      if (py::hasattr(*optimizer_, "set_missed_steps")) optimizer_->attr("set_missed_steps")(by_name);
    });
  }

  bool follows_scaling() const override {
    return in_python(ExitCode::bad_input, [&] {
      return py::getattr(*optimizer_, "follows_scaling", py::bool_(false)).cast<bool>();
    });
  }

 private:
  Held optimizer_;
};

class PythonCodec final : public Codec {
 public:
  explicit PythonCodec(Held codec) : codec_(std::move(codec)) {}

  void round_trip(const Tensor& values) const override {
    in_python(ExitCode::failed, [&] { bridge_module().attr("round_trip")(*codec_, values); });
  }
  int64_t bytes(int64_t count) const override {
    return in_python(ExitCode::bad_input,
                     [&] { return py::int_(codec_->attr("bytes")(count)).cast<int64_t>(); });
  }
  bool is_sparse() const override {
    return in_python(ExitCode::bad_input,
                     [&] { return py::getattr(*codec_, "is_sparse", py::bool_(false)).cast<bool>(); });
  }

 private:
  Held codec_;
};

class PythonMergeRule final : public MergeRule {
 public:
  explicit PythonMergeRule(const py::object& rule)
      : rule_(hold(rule)),
        needs_{.rows = rule.attr("needs_rows").cast<bool>(),
               .last = rule.attr("needs_last").cast<bool>(),
               .dense = rule.attr("needs_dense").cast<bool>()} {}

  Merged merge(const Changes& changes) const override {
    return in_python(ExitCode::failed, [&] {
      const py::tuple result =
          rule_->attr("merge")(changes.rows, changes.weights, changes.bad,
                               changes.last.defined() ? py::cast(changes.last) : py::none());
      return Merged{result[0].cast<Tensor>(), result[1].is_none() ? Tensor() : result[1].cast<Tensor>()};
    });
  }
  Needs needs() const override { return needs_; }
  int64_t least_rows(int64_t bad) const override {
    return in_python(ExitCode::bad_input, [&] { return rule_->attr("least_rows")(bad).cast<int64_t>(); });
  }

 private:
  Held rule_;
  Needs needs_;
};

}  // namespace

py::list python_slots(const Layout& layout) {
  py::list slots;
  for (const Slot& slot : layout.slots())
    slots.append(
        py::make_tuple(slot.name, py::tuple(py::cast(slot.shape)), slot.offset, slot.size, slot.block));
  return slots;
}

std::unique_ptr<MergeRule> make_python_merge_rule(const Held& make, const Section& options,
                                                  const Layout& layout) {
  return in_python(ExitCode::bad_input,
                   [&] { return std::make_unique<PythonMergeRule>((*make)(options, python_slots(layout))); });
}

bool PythonAsyncServer::receive(const Tensor& weights, const Arrival& arrival) {
  return in_python(ExitCode::failed, [&] {
    py::list contributions;
    for (const Contribution& part : arrival.contributions)
      contributions.append(py::make_tuple(part.sender, part.weight, part.updates, part.staleness,
                                          part.values.defined() ? py::cast(part.values) : py::none()));
    return server_
        ->attr("receive")(weights, contributions, arrival.values, arrival.sender, arrival.number,
                          arrival.updates, arrival.staleness, arrival.step, arrival.time_s)
        .cast<bool>();
  });
}

void PythonAsyncServer::merge(const Tensor& weights, const Tensor& global) {
  in_python(ExitCode::failed, [&] { server_->attr("merge")(weights, global); });
}

std::unique_ptr<Stage> make_python_stage(const Held& make, Setup& setup) {
  return std::make_unique<PythonStage>(in_python(ExitCode::bad_input, [&] { return hold((*make)(&setup)); }));
}

std::unique_ptr<Optimizer> make_python_optimizer(const Held& make, Setup& setup) {
  return std::make_unique<PythonOptimizer>(
      in_python(ExitCode::bad_input, [&] { return hold((*make)(&setup)); }));
}

std::unique_ptr<Codec> make_python_codec(const Held& make, const Section& options) {
  return std::make_unique<PythonCodec>(
      in_python(ExitCode::bad_input, [&] { return hold((*make)(options)); }));
}

}  // namespace skerry
