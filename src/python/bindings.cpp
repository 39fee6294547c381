// The module _skerry: the C++ objects that the Python half of the bridge works with.

#include <pybind11/embed.h>
#include <pybind11/functional.h>
#include <pybind11/stl.h>

#include "base/late_reads.hpp"
#include "base/log.hpp"
#include "kernels/device_state.hpp"
#include "python/adapters.hpp"
#include "skerry/codec.hpp"
#include "skerry/device.hpp"
#include "skerry/outer.hpp"
#include "skerry/stage.hpp"

namespace skerry {
namespace {

Range range_of(std::optional<double> low, std::optional<double> high) {
  return {low.value_or(Range{}.low), high.value_or(Range{}.high)};
}

decltype(Forecast::targets) targets_of(const py::object& function) {
  if (function.is_none()) return {};
  return [held = hold(function)](int64_t step, const std::vector<int>& live) {
    return in_python(ExitCode::bad_input, [&] { return (*held)(step, live).cast<Targets>(); });
  };
}

class PythonServer final : public Server {
 public:
  PythonServer(Setup& setup, const py::object& make) : receive_(hold(make(&setup))) {}

  void receive(const Message& message) override {
    in_python(ExitCode::failed, [&] {
      py::list senders;
      for (const Sender& sender : message.senders)
        senders.append(py::make_tuple(sender.node, sender.bytes, sender.staleness));
      (*receive_)(message.mean, message.step, senders, message.is_measuring);
    });
  }

 private:
  Held receive_;
};

void bind_section(py::module_& module) {
  py::enum_<Effect>(module, "Effect")
      .value("training", Effect::training)
      .value("measuring", Effect::measuring)
      .value("clock", Effect::clock)
      .value("launch", Effect::launch);
  py::class_<Section>(module, "Section")
      .def("integer",
           [](const Section& section, const std::string& name, int64_t fallback, const std::string& help,
              std::optional<double> low, std::optional<double> high) {
             return section.integer(name, fallback, help, range_of(low, high));
           })
      .def("real",
           [](const Section& section, const std::string& name, double fallback, const std::string& help,
              std::optional<double> low,
              std::optional<double> high) { return section.real(name, fallback, help, range_of(low, high)); })
      .def("path", [](const Section& section, const std::string& name,
                      const std::string& help) { return python_path(section.input_path(name, help)); })
      .def("flag", &Section::flag)
      .def("text", &Section::text)
      .def("choice", &Section::choice)
      .def("list", &Section::list)
      .def("sibling", &Section::sibling)
      .def("with_effect", &Section::with_effect)
      .def("refuse", &Section::refuse)
      .def("key", &Section::key);
}

// What a Setup hands out for use in later steps.
void bind_helpers(py::module_& module) {
  py::class_<Series>(module, "Series")
      .def("record_number", py::overload_cast<double>(&Series::record, py::const_))
      .def("record_tensor", py::overload_cast<const Tensor&>(&Series::record, py::const_));
  py::class_<Optimizer>(module, "Optimizer").def("step", &Optimizer::step);
  py::class_<OuterRate>(module, "OuterRate")
      .def(py::init<Setup&, double>())
      .def("for_step", &OuterRate::for_step);
  py::class_<Merger>(module, "Merger").def(py::init<Setup&>()).def("needs_rows", [](const Merger& merger) {
    return merger.choice().needs_rows();
  });
  py::class_<Compressor>(module, "Compressor")
      .def(py::init<Setup&>())
      .def(py::init([](Setup& setup, const Merger& merger) { return Compressor(setup, merger.choice()); }))
      .def("apply", &Compressor::apply)
      .def("billing", [](const Compressor& compressor) {
        const Billing& billing = compressor.billing();
        return std::tuple(billing.bytes, billing.as_gather, billing.requantise);
      });
  py::class_<Selection>(module, "Selection")
      .def(py::init([](const Setup& setup, const std::set<std::string>& names) {
        return Selection(setup.layout(), [&](const Slot& slot) { return names.contains(slot.name); });
      }))
      .def("gather", &Selection::gather)
      .def("scatter", &Selection::scatter);
}

void bind_setup(py::module_& module) {
  py::enum_<Scope>(module, "Scope")
      .value("local", Scope::local)
      .value("replicated", Scope::replicated)
      .value("master", Scope::master)
      .value("client", Scope::client);
  py::class_<Setup>(module, "Setup")
      .def("options", &Setup::options)
      .def("examples", &Setup::examples)
      .def("clients", &Setup::clients)
      .def("regions", &Setup::regions)
      .def("round_start",
           [](Setup& setup, bool counts_clients_equally, bool keeps_partial_work) {
             return setup.round_start({counts_clients_equally, keeps_partial_work});
           })
      .def("round_message", &Setup::round_message)
      .def("steps", &Setup::steps)
      .def("length", &Setup::steps_for_now)
      .def("state_start", &Setup::state_start)
      .def("outer_schedule", &Setup::outer_schedule)
      .def("initial_params", &Setup::initial_params)
      .def("seed", [](const Setup& setup, const std::string& purpose) { return setup.key(purpose).bits(); })
      .def("state", py::overload_cast<const std::string&, Scope, const Tensor&>(&Setup::state))
      .def("optimizer_state", &Setup::optimizer_state)
      .def("replicate_optimizer_state", &Setup::replicate_optimizer_state)
      .def("state_depends_on", &Setup::state_depends_on)
      .def("series",
           [](Setup& setup, const std::string& name, const std::string& help, bool is_integer) {
             return setup.series(name, is_integer ? SeriesType::integer : SeriesType::real, help);
           })
      .def("vector_series", &Setup::vector_series)
      .def("master",
           [](Setup& setup, Scope scope, py::object weights) {
             setup.master(scope, [held = hold(std::move(weights))] {
               return in_python(ExitCode::failed, [&] { return (*held)().cast<Tensor>(); });
             });
           })
      .def("replicate_gradients", &Setup::replicate_gradients)
      .def("warn", &Setup::warn)
      .def("optimizer", &Setup::optimizer)
      .def("part",
           [](Setup& setup, const std::string& name, const Selection& weights,
              const Section::Defaults& defaults) { return setup.part(name, weights.layout(), defaults); })
      .def("shared",
           [](Setup& setup, const std::string& name) {
             struct Holder {
               Held list = hold(py::list());
             };
             return *setup.shared<Holder>(name)->list;
           })
      .def("serve", [](Setup& setup, const py::object& make) { setup.serve<PythonServer>(make); })
      .def("serve_rounds",
           [](Setup& setup, const py::object& make, int64_t every, bool sends_weights,
              const std::optional<Targets>& neighbours) {
             setup.serve_rounds<PythonAsyncServer>(
                 {.every = every,
                  .sends_weights = sends_weights,
                  .protocol = neighbours ? ProtocolKind::pairs : ProtocolKind::arrivals,
                  .neighbours = neighbours.value_or(Targets())},
                 make);
           })
      .def("serve_regions", [](Setup& setup, const py::object& make,
                               int64_t every) { setup.serve_regions<PythonAsyncServer>(every, make); })
      .def("access", [](Setup& setup, bool reads_grads, bool writes_grads, bool writes_params,
                        bool syncs) { setup.access({reads_grads, writes_grads, writes_params, syncs}); })
      .def("scratch", [](Setup& setup, int64_t working, int64_t held,
                         int64_t gathered) { setup.scratch({working, held, gathered}); })
      .def("forecast",
           [](Setup& setup, int64_t every, int64_t offset, std::optional<int64_t> bytes, bool as_gather,
              int64_t overlap, std::optional<int64_t> island_size, bool via_master, bool during_backward,
              const std::vector<int>& groups, bool leaves_weights, bool is_between_groups,
              const py::object& targets) {
             setup.forecast({.at = Period(std::max<int64_t>(every, 1), offset),
                             .billing = {bytes, as_gather, overlap, during_backward},
                             .island_size = island_size,
                             .via_master = via_master,
                             .groups = groups,
                             .leaves_weights = leaves_weights,
                             .is_between_groups = is_between_groups,
                             .targets = targets_of(targets)});
           })
      .def("scaling",
           [](const Setup& setup) {
             std::map<std::string, std::array<double, 3>> factors;
             for (const Slot& slot : setup.layout().slots())
               factors[slot.name] = {slot.scaling.step, slot.scaling.gradient, slot.scaling.eps};
             return factors;
           })
      .def("slots", [](const Setup& setup) { return python_slots(setup.layout()); });
}

void bind_node(py::module_& module) {
  py::class_<Node>(module, "Node")
      .def("id", &Node::id)
      .def("client", &Node::client)
      .def("starts_round", &Node::starts_round)
      .def("ends_round", &Node::ends_round)
      .def("step", &Node::step)
      .def("lr", &Node::lr)
      .def("set_lr", &Node::set_lr)
      .def("params", &Node::params)
      .def("grads", &Node::grads)
      .def("loss", &Node::loss)
      .def("grad_norm", &Node::grad_norm)
      .def("live", [](Node& node) { return node.world().members(); })
      .def("weight",
           [](Node& node, const std::vector<int>& members) { return node.group(members).weight(node.id()); })
      .def("fixed_group",
           [](Node& node, const std::vector<int>& labels) { return fixed_group(node, labels).members(); })
      .def("island",
           [](Node& node, int64_t size) {
             const Island island = draw_island(node, size);
             return std::pair(island.number, island.group.members());
           })
      .def("seed", [](const Node& node, const std::string& purpose, bool shared) {
        return (shared ? node.shared_key(purpose) : node.own_key(purpose)).bits();
      });
}

}  // namespace

void bind_module(py::module_& module) {
  pybind11::register_local_exception<Error>(module, "Refusal");
  module.def("upload", &upload);
  module.def("note_late_read", [](const std::string& file) { note_late_read(file); });
  module.def("warn", [](const std::string& text) { Log(Log::Style::lines).warn(text); });
  module.def("has_twin_generators", [] { return has_twin_generators(); });
  module.def("seed_torch", [](uint64_t bits) { seed_default_generators(Key(bits)); });
  bind_section(module);
  bind_setup(module);
  bind_helpers(module);
  bind_node(module);
  module.def("add_stage", [](const std::string& name, const std::string& summary, py::object make) {
    stages().add(name, summary,
                 [held = hold(std::move(make))](Setup& setup) { return make_python_stage(held, setup); });
  });
  module.def("add_optimizer", [](const std::string& name, const std::string& summary, py::object make) {
    optimizers().add(name, summary, [held = hold(std::move(make))](Setup& setup) {
      return make_python_optimizer(held, setup);
    });
  });
  module.def("add_strategy",
             [](const std::string& name, const std::string& summary, std::vector<std::string> names) {
               strategies().add(name, summary, std::move(names));
             });
  module.def("add_merge_rule", [](const std::string& name, const std::string& summary, py::object make) {
    merge_rules().add(name, summary,
                      [held = hold(std::move(make))](const Section& options, const Layout& layout) {
                        return make_python_merge_rule(held, options, layout);
                      });
  });
  module.def("add_codec", [](const std::string& name, const std::string& summary, py::object make) {
    codecs().add(name, summary, [held = hold(std::move(make))](const Section& options) {
      return make_python_codec(held, options);
    });
  });
}

}  // namespace skerry
