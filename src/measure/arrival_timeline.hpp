#pragma once

#include <vector>

#include "measure/timeline.hpp"

namespace skerry {

/// Writes the groups that only an asynchronous run has: a row for each update, and one for each arrival.
class ArrivalTimeline final : public Timeline {
 public:
  ArrivalTimeline(const Network& network, Metrics& metrics, const std::vector<SeriesInfo>& series);

  /// In the step's own row, a node has the mean of those of its updates that count toward the step.
  void add_step(const StepEvent& event, const AddRows& add_rows) override;

 private:
  int64_t moved_updates() const { return static_cast<int64_t>(metrics_->moved_rows("updates")); }
  Merge merge_of(int64_t bytes) const override { return merge_on(Clock(*network_), present_, bytes); }
  void take_over_from_trunk();
  void add_update(const Update& update);
  void summarise(StepEvent& event) const;

  std::vector<SeriesInfo> series_;
  SeriesColumns columns_;
  bool has_clients_;
  bool has_fragments_;
  bool has_pairs_;
  std::vector<bool> present_;  // after the latest step
};

}  // namespace skerry
