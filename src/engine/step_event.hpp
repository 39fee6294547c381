#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/step_log.hpp"
#include "network/scheduler.hpp"
#include "network/star.hpp"

namespace skerry {

/// One update of a node in an asynchronous run.
struct Update {
  int node = 0;
  int64_t number = 0;  ///< in the node's own count
  int64_t step = 0;    ///< in which its round arrived
  int64_t moment = 0;  ///< at which it did
  int64_t place = 0;   ///< in its round
  double lr = 0;
  double loss = 0;
  double grad_norm = 0;
  bool is_scored = false;
  std::vector<double> series{};  ///< all that nodes have, end to end, with NaN where nothing was recorded

  static auto fields(auto& self) {
    return std::tie(self.node, self.number, self.step, self.moment, self.place, self.lr, self.loss,
                    self.grad_norm, self.is_scored, self.series);
  }
};

/// An arrival that a server has applied.
struct Applied {
  Event event;
  int64_t staleness;
};

/// What reached the servers in one step of an asynchronous run. Only rank 0 has all but the updates.
struct AsyncStep {
  std::vector<Update> updates{};  ///< in the order in which they count toward the steps
  std::vector<Applied> arrivals{};
  std::vector<TimeSpent> spent{};  ///< by each node, when the step ended
  std::vector<bool> live{};        ///< then
  Traffic traffic{};
};

/// What all nodes did in one step. The clock, the recorder and the trainer each take what they need from it.
struct StepEvent {
  /// Joins one record of each node.
  StepEvent(int64_t number, const std::vector<const StepRecord*>& by_node);
  explicit StepEvent(int64_t number) : step(number) {}

  /// The node and the loss of each batch that has one.
  std::vector<std::pair<int, double>> batch_losses() const;

  int64_t step;
  double lr = 0;  ///< the live nodes' mean, where they differ
  int64_t examples = 0;
  int64_t tokens = 0;
  std::vector<bool> live;
  std::vector<bool> scored;    ///< whether the node's batch had a target that counts
  std::vector<double> losses;  ///< NaN for an absent node, here and below
  std::vector<double> grad_norms;
  SeriesValues series;  ///< node after node, unless it is a server's
  std::vector<Transfer> transfers;
  Hold hold;
  std::optional<AsyncStep> async;    ///< which then stands for the nodes' own values above
  std::optional<CohortRound> round;  ///< the federated one that ends with this step
};

}  // namespace skerry
