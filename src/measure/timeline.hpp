#pragma once

#include <functional>
#include <memory>

#include "engine/step_event.hpp"
#include "io/metrics.hpp"
#include "spec/run_spec.hpp"

namespace skerry {

/// Writes the part of a run's metrics that depends on its protocol: the simulated times, and any datasets of
/// rounds.
class Timeline {
 public:
  /// Adds the rows that every run has for a step, and returns the number of the one under time/.
  using AddRows = std::function<size_t(const StepEvent&)>;

  /// The timeline of the run that `metrics` describes. As far as the network has not decided the losses, it
  /// times the steps that are already there anew. A resumed run and `retime` both start so, which is why a
  /// checkpoint needs no clock. `series` is what the stages record, and is needed only to add steps.
  static std::unique_ptr<Timeline> of(Metrics& metrics, const Network& network,
                                      const std::vector<SeriesInfo>& series = {});
  virtual ~Timeline() = default;

  virtual void add_step(const StepEvent& event, const AddRows& add_rows) = 0;

  /// Fills in the time and the money that it would take to average the replicas after the latest step.
  void price_merge(size_t row, int64_t bytes);

  /// Prices the rows that are there anew, from their stored times and traffic.
  void price_stored_rows();

  /// How many more steps are certain to end before this simulated time. `membership` is the latest step's.
  virtual int64_t steps_before(double /*seconds*/, const RunSpec& /*spec*/,
                               const Membership& /*membership*/) const {
    return 0;
  }

 protected:
  struct Merge {
    int64_t nanoseconds = 0;
    double cost = 0;
  };

  Timeline(Metrics& metrics, const Network& network);

  /// Sets one row under time/, given each node's time.
  void fill_times(size_t row, const std::vector<TimeSpent>& spent);

  /// Sets the step's row under traffic/, unless the history has it. Rows that are missing up to there, as in
  /// a run that an earlier release began, are added with `blank`.
  void fill_traffic(int64_t step, const Traffic& traffic, double blank = 0);

  /// What an all-reduce of the live nodes would take after that clock's latest step.
  Merge merge_on(const Clock& clock, const std::vector<bool>& live, int64_t bytes) const;

  Metrics* metrics_;
  const Network* network_;
  int64_t first_step_;

 private:
  /// Where a server holds the run's model, there is nothing to merge.
  virtual Merge merge_of(int64_t /*bytes*/) const { return {}; }
};

/// Removes the columns whose presence and shape follow from the regions, the prices and a pipeline, so that a
/// timeline on another network can make them anew. A server's arrivals cannot be played again, so their
/// traffic stays.
void forget_network(Metrics& metrics);

}  // namespace skerry
