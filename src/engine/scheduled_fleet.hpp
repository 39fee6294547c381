#pragma once

#include <deque>

#include "engine/agenda.hpp"
#include "engine/async_host.hpp"
#include "engine/async_node.hpp"
#include "engine/client_store.hpp"
#include "engine/fleet.hpp"
#include "engine/open_step.hpp"

namespace skerry {

/// A fleet whose nodes go at their own pace. A step ends with the arrival that brings the updates that
/// count to that many per node. The ranks compute side by side, ahead of the servers, which take the results
/// in the order of simulated time.
class ScheduledFleet final : public Fleet {
 public:
  ScheduledFleet(const RunSpec& spec, const Launch& launch, const ModelState& initial,
                 Collectives& collectives, Team* team);

  std::vector<ModelState> models() const override;
  std::optional<ModelState> share_server_model() const override;
  std::string server_warning() const override;
  bool may_have_reached_time_limit() const override { return step_ >= agenda_->last_step(); }
  bool pauses_before_syncs() const override { return false; }
  Tensor master_weights(int node) const override;
  States states() override;
  void resume_at(int64_t step) override;
  bool prepare_step(int64_t most) override;
  void store_open_step() override;
  void step(const BeforeSync& before_sync) override;
  std::vector<StepEvent> meet() override;

 private:
  /// Null if another rank hosts it.
  AsyncNode* own_node(int node);

  void work(int64_t step, int64_t most);
  void lend(int client, int node);
  void follow_membership(const std::vector<bool>& live);
  void reopen_step(const OpenStep& stored);
  void note(const Event& event);
  void apply(const std::vector<Event>& events);
  Tensor move_round_message(int stage, int node, bool is_upload);
  void upload(const Event& event);
  void download(const Event& event);
  void upload_fragment(const Event& event);
  void download_fragment(const Event& event);
  void apply_on(AsyncNode& node, const Event& event);
  void apply_relay(const Event& event);
  void move(const ModelState& model, int from, int to);
  void defer_errors(const std::function<void()>& work);

  const Placement* placement_;
  Collectives* collectives_;
  AsyncStart start_;
  BatchSource batches_;
  int stage_;
  std::vector<int> message_stages_;  // those that have a round message
  std::deque<AsyncNode> nodes_;
  ClientStore clients_;
  std::optional<AsyncHost> host_;  // on rank 0
  std::optional<Agenda> agenda_;
  std::exception_ptr error_;

  // The step after the latest. Its tokens and updates are those of this rank's nodes.
  struct NextStep {
    StepEvent event{0};
    int64_t events = 0;
    std::vector<Update> updates{};
    std::vector<Applied> arrivals{};  // from before the run was resumed
  } next_;

  struct SinceLastMeeting {
    std::vector<StepEvent> steps;
    std::vector<Update> updates;  // of this rank's nodes
  } pending_;
};

}  // namespace skerry
