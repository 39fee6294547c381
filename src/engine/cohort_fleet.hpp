#pragma once

#include "engine/client_store.hpp"
#include "engine/lockstep_fleet.hpp"
#include "spec/protocols/cohorts.hpp"

namespace skerry {

/// A lockstep fleet whose nodes are the seats of each round's clients. A round has as many steps as its
/// busiest client sets out to make updates. Only the clients whose reports will count are trained.
class CohortFleet final : public LockstepFleet {
 public:
  CohortFleet(const RunSpec& spec, const Launch& launch, const ModelState& initial, Collectives& collectives,
              Team* team);

  std::optional<ModelState> share_server_model() const override { return server_; }
  std::string server_warning() const override;
  Tensor master_weights(int /*node*/) const override { return world_->is_root() ? server_.params : Tensor(); }
  States states() override;
  void resume_at(int64_t step) override;
  bool may_have_reached_time_limit() const override { return step_ == round_.last_step; }
  bool is_due(const Interval& every, int64_t step) override;
  bool is_evaluation_due(int64_t step) override;
  std::optional<int64_t> round_number(int64_t step) override { return round_of(step).number; }
  std::vector<StepEvent> meet() override;

 private:
  /// Null if another rank hosts it.
  LocalNode* own_node(int node);

  const ServerChannel& channel() { return nodes_.front().declared().channels.front(); }
  const CohortRound& round_of(int64_t step);
  void seat_clients();
  void begin_round();
  void begin_step() override;
  void end_step(const BeforeSync& before_sync) override;
  void deliver(int stage, const Tensor& mean, const std::vector<int>& reporters);
  void send_round_messages(const std::vector<int>& reporters);
  void collect(std::vector<Contribution>& contributions);
  void update_server(const std::vector<int>& reporters);

  const Placement* placement_;
  Collectives* collectives_;
  Cohorts cohorts_;
  CohortRound round_;
  std::vector<CohortRound> ended_;  // since the last meeting
  int stage_;
  ClientStore clients_;
  ModelState server_;  // each rank has a copy
  Tensor counts_;      // the latest round's number, its first and its last step, and the server's arrivals
  NamedState server_state_;
};

}  // namespace skerry
