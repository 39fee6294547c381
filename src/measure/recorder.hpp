#pragma once

#include <string>
#include <vector>

#include "base/stopwatch.hpp"
#include "engine/step_log.hpp"
#include "io/metrics.hpp"
#include "launch/launch.hpp"
#include "measure/correlation.hpp"
#include "measure/evaluation.hpp"
#include "measure/timeline.hpp"

namespace skerry {

/// Keeps a run's metrics, on rank 0, and puts them in metrics.h5.
class Recorder {
 public:
  Recorder(const RunSpec& spec, const Launch& launch, const World& world);
  Recorder(const Recorder&) = delete;
  Recorder& operator=(const Recorder&) = delete;

  const Metrics& metrics() const { return metrics_; }

  /// Goes on from the rows of an earlier start.
  void continue_from(const Metrics& earlier);

  /// Returns whether that is news.
  bool set_attention(const std::string& backend) {
    return std::exchange(metrics_.attributes["attention"], backend) != backend;
  }

  void add_step(int64_t step, const std::vector<const StepRecord*>& by_node, double wall_s);
  void add_evaluation(int64_t step, const Evaluation& evaluation);
  void add_correlation(int64_t step, const Correlation& correlation);

  /// What each live node would give to average the replicas; 0 if they are equal.
  void add_merge(int64_t step, int64_t bytes);

  /// Replaces the file. Readers that hold the old one keep it.
  void publish(const std::string& status);

  /// Publishes as "running", at a pace that keeps the cost under 0.5% of the run however long it is.
  void publish_if_due();

 private:
  void declare_stage_bytes(const std::string& stage);
  void add_traffic(int64_t step, const std::vector<const StepRecord*>& by_node);
  void add_series(int64_t step, const std::vector<const StepRecord*>& by_node);

  const RunSpec* spec_;
  std::vector<std::string> stage_names_;
  Metrics metrics_;
  std::optional<Timeline> timeline_;
  Stopwatch since_published_;
  double publish_cost_s_ = 0;
};

}  // namespace skerry
