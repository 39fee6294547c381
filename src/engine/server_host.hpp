#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "comm/call.hpp"
#include "engine/step_event.hpp"
#include "spec/run_spec.hpp"

namespace skerry {

/// Hands each message to its stage's server, on rank 0, and keeps the servers' books.
class ServerHost {
 public:
  explicit ServerHost(const RunSpec& spec) : spec_(&spec), series_(spec.strategy.series) {}

  SeriesSink& sink() { return series_; }

  /// Adds the next stage. If it has no Server, its on_master() serves in its place.
  void add(const std::string& stage_name, Server* server, Stage& stage, int nodes);

  /// `bytes` is what each member of the call gave. Given their values as `rows`, this sets `mean` from those.
  void deliver(const Call& call, const Tensor& mean, const std::vector<int64_t>& bytes,
               const Tensor& rows = {});

  /// Has the rule of a server that holds weights take an arrival. Its draws are seeded from `key`.
  bool apply(AsyncServer& rule, const Tensor& weights, const Arrival& arrival, const Key& key);

  /// What is recorded from now on belongs to this step.
  void begin_step(int64_t step) { series_.begin_step(step); }

  /// Moves what the servers have recorded in these steps into their events, in place of older values.
  void add_series_to(std::span<StepEvent> events);

  /// The counts that staleness follows from.
  NamedState& state() { return state_; }

 private:
  struct Entry {
    std::string stage_name;
    std::function<void(const Message&)> receive;
    Tensor staleness;  // of each node
  };

  /// What a server's draws are seeded from, for one message.
  Key key_for(const Call& call, bool is_measuring);

  const RunSpec* spec_;
  int64_t step_ = 0;
  std::map<uint64_t, int64_t> messages_;  // how many each stage has had from each group in that step
  std::vector<Entry> entries_;
  NamedState state_{at::kCPU};
  SeriesLog series_;
  std::map<int64_t, SeriesValues> recorded_;  // in steps that have no event yet
};

}  // namespace skerry
