#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "engine/local_node.hpp"
#include "engine/server_host.hpp"
#include "engine/step_event.hpp"
#include "launch/launch.hpp"

namespace skerry {

/// Steps this rank's share of the nodes, and on rank 0 holds the servers. All ranks make the same calls on
/// it.
class Fleet {
 public:
  using BeforeSync = std::function<void(int stage)>;

  /// The kind that the run's strategy needs. `team` is null unless this rank has helpers.
  static std::unique_ptr<Fleet> make(const RunSpec& spec, const Launch& launch, const ModelState& initial,
                                     Collectives& collectives, Team* team);
  Fleet(const Fleet&) = delete;
  Fleet& operator=(const Fleet&) = delete;
  virtual ~Fleet() = default;

  const ModelRunner& runner() const { return runner_; }
  const Membership& membership() const { return membership_; }

  /// The attention backend of this rank's first training pass, once it has made one.
  const std::optional<std::string>& attention() const { return attention_; }

  /// The models of this rank's nodes, which share their memory.
  virtual std::vector<ModelState> models() const = 0;

  /// The model of an asynchronous or a federated run's server, which this brings to all ranks.
  virtual std::optional<ModelState> share_server_model() const { return std::nullopt; }

  /// For the end of a run: says if this rank's server has left the nodes' work unused. Otherwise it is empty.
  virtual std::string server_warning() const { return ""; }

  /// The master's weights, as the server has them or else as `node` does. Undefined on all other ranks, and
  /// where there is no master.
  virtual Tensor master_weights(int node) const = 0;

  /// All that this rank must save in a checkpoint.
  virtual States states() = 0;

  /// Comes before the first step, after the state has been restored to that step.
  virtual void resume_at(int64_t step) = 0;

  /// Whether a measurement with this period is due after `step`, which is the latest step or the next. One
  /// that falls due while the run's model cannot change waits until it has.
  virtual bool is_due(const Interval& every, int64_t step) { return every.ends_at(step); }
  virtual bool is_evaluation_due(int64_t step) { return is_due(spec_->settings.eval.every, step); }

  /// The number of the round that holds such a step, in a run that counts its length in rounds.
  virtual std::optional<int64_t> round_number(int64_t /*step*/) { return std::nullopt; }

  /// False if every rank knows that the latest step has not reached run.stop-at-time.
  virtual bool may_have_reached_time_limit() const { return true; }

  /// Whether all nodes come to a sync together, so that they can be measured just before it.
  virtual bool pauses_before_syncs() const { return true; }

  /// Where one step can take many updates: makes up to `most` of those on each rank, and returns false if it
  /// has. The run can still be saved as of the latest step. Returns true once the next step is short.
  virtual bool prepare_step(int64_t /*most*/) { return true; }

  /// Comes before a save that follows prepare_step(), and puts all that it has done into states().
  virtual void store_open_step() {}

  /// One update per node. Waits for other ranks only if something is sent.
  ///
  /// In lockstep, if there is a `before_sync`, the ranks meet and call it before each stage that may make the
  /// step's first sync.
  virtual void step(const BeforeSync& before_sync) = 0;

  /// Waits for all ranks, which may then use other collectives. Returns the steps since the last meeting.
  virtual std::vector<StepEvent> meet() = 0;

 protected:
  Fleet(const RunSpec& spec, const Launch& launch, const ModelState& initial, const World& world, Team* team);

  /// Comes once this rank's nodes have been made, the first of which is given.
  void finish_setup(LocalNode& first);

  static std::string idle_server_warning(const std::string& remedy) {
    return "the server made no update, so the model is the one that the run started with; train for longer, "
           "or " +
           remedy;
  }

  /// A node's forward and backward pass.
  void compute(LocalNode& node);

  const RunSpec* spec_;
  const World* world_;
  Team* team_;  // null unless it shares the passes
  int64_t step_;
  Membership membership_;
  ModelRunner runner_;
  StageContext context_;
  ServerHost servers_;

 private:
  MicroBatch micro_batch_;
  std::optional<std::string> attention_;
};

}  // namespace skerry
