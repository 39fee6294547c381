#pragma once

#include <memory>
#include <vector>

#include "engine/batch_loader.hpp"
#include "engine/node_channel.hpp"
#include "engine/step_log.hpp"
#include "engine/team.hpp"
#include "models/model_runner.hpp"
#include "spec/run_spec.hpp"

namespace skerry {

/// A node that this rank hosts: its replica, its stages and their state.
class LocalNode final : private Node {
 public:
  /// What all the nodes of a rank have in common. It must outlive them.
  struct Host {
    const RunSpec& spec;
    const BatchSource& batches;
    const ModelRunner& runner;
    const Membership& membership;
    CallMatcher* matcher;  ///< null where the nodes talk only to a server
    Team* team;            ///< null unless other ranks share the passes
  };

  LocalNode(int id, const Host& host, const ModelState& initial, StageContext& context);
  LocalNode(const LocalNode&) = delete;
  LocalNode& operator=(const LocalNode&) = delete;

  int id() const override { return id_; }
  bool is_live() const { return host_.membership.live()[id_]; }
  const Replica& replica() const { return replica_; }
  Stage& stage(int index) { return *stages_.at(index); }
  StepLog& log() { return log_; }

  /// Its steps since the last call. This waits for the device.
  std::vector<StepRecord> take_records();

  /// Undefined unless the nodes hold the master.
  Tensor master_weights() const { return state_.master_weights ? state_.master_weights() : Tensor(); }

  /// Its weights, and all that its stages have declared.
  const NamedState& state() const { return state_.all; }

  NodeState& declared() { return state_; }

  /// Where the nodes have rounds: the updates that follow are part of this one.
  void begin_turn(const Turn& turn) { turn_ = turn; }
  const std::optional<Turn>& turn() const { return turn_; }

  /// The update takes the schedule's rate of `schedule_step`.
  void begin_step(int64_t step, int64_t schedule_step, bool takes_part);

  /// For the nodes that rejoin at this step and their source: copies the weights and the replicated state.
  /// May pause in a collective call.
  void rejoin(const Membership::Fetch& fetch);

  /// Becomes a new machine, whose own state is as at the start of a run.
  void replace(const NamedTensors& blank_state);

  /// Forward and backward. Then, while a device is busy with those, loads the next step's batch.
  void compute(const MicroBatch& micro_batch);

  /// Runs the stages from `first` up to but not including `end`. May pause in a collective call.
  void run_stages(int first, int end);

 private:
  int client() const override { return turn_ ? turn_->client : id_; }
  bool starts_round() const override;
  bool ends_round() const override;
  int64_t step() const override { return step_; }
  double lr() const override { return log_.current().lr; }
  void set_lr(double lr) override;
  const Tensor& params() override { return replica_.params(); }
  const Tensor& grads() override { return replica_.grads(); }
  Tensor loss() const override { return log_.loss().clone(); }
  std::vector<bool> reached() const override;
  Tensor grad_norm() override;
  Key own_key(std::string_view purpose) const override { return shared_key(purpose).fold(client()); }
  Key shared_key(std::string_view purpose) const override {
    return host_.spec.stage_key(stage_, purpose, step_);
  }
  Group world() override;
  Group group(std::vector<int> members) override;
  void record(Series series, double value) override { series_.add(series.index, value); }

  std::string place() const;
  void require_lockstep() const;

  int id_;
  Host host_;
  Replica replica_;
  NodeState state_;
  std::vector<std::unique_ptr<Stage>> stages_;
  BatchLoader batches_;
  StepLog log_;
  SeriesLog series_;
  NodeChannel channel_;
  std::vector<int64_t> grad_versions_;  // before this step's passes, if they may skip weights
  std::optional<Turn> turn_;
  int64_t step_ = 0;
  int stage_ = 0;
};

}  // namespace skerry
