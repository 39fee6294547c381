#pragma once

#include "base/python_bridge.hpp"
#include "python/interpreter.hpp"
#include "skerry/codec.hpp"
#include "skerry/model.hpp"
#include "skerry/stage.hpp"

// Skerry's interfaces, over Python objects.

namespace skerry {

std::unique_ptr<Stage> make_python_stage(const Held& make, Setup& setup);
std::unique_ptr<Optimizer> make_python_optimizer(const Held& make, Setup& setup);
std::unique_ptr<Codec> make_python_codec(const Held& make, const Section& options);
std::unique_ptr<MergeRule> make_python_merge_rule(const Held& make, const Section& options,
                                                  const Layout& layout);
std::unique_ptr<Model> make_python_model(const FunctionName& factory, ModelSetup& setup);

/// The fields of each slot. This needs the GIL.
py::list python_slots(const Layout& layout);

/// The batch as a Python model gets it. This needs the GIL.
py::object python_batch(const Batch& batch);

Data open_python_data(const FunctionName& factory, const Section& options, const DataRequest& request);

/// `make` is given a Setup, and returns the Python half of the server.
class PythonAsyncServer final : public AsyncServer {
 public:
  PythonAsyncServer(Setup& setup, const py::object& make) : server_(hold(make(&setup))) {}

  bool receive(const Tensor& weights, const Arrival& arrival) override;
  void merge(const Tensor& weights, const Tensor& global) override;

 private:
  Held server_;
};

}  // namespace skerry
