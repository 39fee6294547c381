#pragma once

#include <memory>
#include <set>
#include <vector>

#include "comm/channel.hpp"
#include "comm/rounds.hpp"
#include "engine/step_record.hpp"
#include "models/model_runner.hpp"
#include "plan/run_spec.hpp"

namespace skerry {

/// A node that this rank hosts: its replica, its stages and their state.
class LocalNode final : private Node, private Channel {
 public:
  LocalNode(int id, const RunSpec& spec, at::Device device, const ModelRunner& runner,
            const Membership& membership, const ModelState& initial, StageContext& context, Rounds& rounds);
  LocalNode(const LocalNode&) = delete;
  LocalNode& operator=(const LocalNode&) = delete;

  int id() const override { return id_; }
  const Replica& replica() const { return replica_; }

  /// Its weights, and all that its stages have declared.
  const NamedState& state() const { return state_.all; }

  Stage& stage(int index) { return *stages_.at(index); }

  void begin_step(int64_t step);

  /// For the nodes that rejoin at this step and their source: copies the weights and the replicated state.
  /// May pause in a collective call.
  void share_model();

  /// Forward and backward. Then, while a device is busy with those, loads the next step's batch.
  void compute(int64_t micro_batch);

  /// May pause in a collective call.
  void run_stages();

  /// The steps since the last call. This waits for the device.
  std::vector<StepRecord> take_records();

 private:
  int64_t step() const override { return step_; }
  double lr() const override { return spec_->settings.schedule.lr_at(step_, spec_->steps); }
  const Tensor& params() override { return replica_.params(); }
  const Tensor& grads() override { return replica_.grads(); }
  Tensor grad_norm() override;
  Key own_key(std::string_view purpose) const override { return shared_key(purpose).fold(id_); }
  Key shared_key(std::string_view purpose) const override;
  Group world() override;
  Group group(std::vector<int> members) override;
  void record(Series series, double value) override { records_.back().series.at(series.index) = value; }
  Tensor call(Call call, const Tensor& values, const Billing& billing) override;

  void load_batch(int64_t step);
  void share_buffers(const std::vector<int>& members);
  [[noreturn]] void rethrow_with_place(const std::string& place) const;
  void bill(const Call& call, Pattern pattern, int64_t bytes, int64_t overlap);

  int id_;
  const RunSpec* spec_;
  const ModelRunner* runner_;
  const Membership* membership_;
  Rounds* rounds_;
  Replica replica_;
  NodeState state_;
  std::vector<std::unique_ptr<Stage>> stages_;

  int64_t step_ = 0;
  int stage_ = 0;
  std::set<std::vector<int>> shared_buffers_with_;  // in this stage
  Batch batch_;
  int64_t batch_step_ = 0;
  std::vector<StepRecord> records_;
  std::vector<Tensor> losses_;  // these two stay on the device until take_records()
  std::vector<Tensor> norms_;
};

}  // namespace skerry
