#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/log.hpp"
#include "base/stopwatch.hpp"
#include "engine/fleet.hpp"
#include "folder/checkpoints.hpp"
#include "folder/history.hpp"
#include "folder/input_watch.hpp"
#include "folder/run_folder.hpp"
#include "measure/forecast_check.hpp"
#include "measure/progress.hpp"
#include "measure/recorder.hpp"
#include "train/pacer.hpp"
#include "train/run_result.hpp"

namespace skerry {

/// The step loop. Ranks run on by themselves, and meet about twice per second or when something is due. At
/// a meeting they record the steps since the last one, measure, and decide together whether to save or stop.
class Trainer {
 public:
  /// Goes on from the newest checkpoint, if there is one. `description` is the metrics with no rows. Only
  /// rank 0 has a folder, and only a rank with helpers has a team.
  Trainer(const RunSpec& spec, const Launch& launch, Fleet& fleet, Collectives& collectives, Team* team,
          RunFolder* folder, Metrics description, Log& log);

  int64_t step() const { return standing_.step; }

  bool has_checkpoint() const { return saved_at_.has_value(); }

  /// Throws SharedError unless the run finishes or stops, having kept the metrics.
  RunResult run();

 private:
  struct Standing {
    int64_t step = 0;
    Totals totals;
    bool is_evaluated = false;  ///< a stop may have cut this step's evaluation short
    std::string end_reason{};   ///< "steps", "loss" or "time", once this step is known to be the last

    static auto fields(auto& self) {
      return std::tie(self.step, self.totals, self.is_evaluated, self.end_reason);
    }
  };

  Standing restore(Metrics description);
  void open_folder();
  RunResult loop();
  bool meeting_due() const;
  std::string end_reason(int64_t step, double simulated_s, std::optional<double> loss) const;
  bool has_ended() const { return !standing_.end_reason.empty(); }
  bool evaluation_due() const;
  bool correlation_due(int64_t step) const {
    return fleet_.is_due(spec_.settings.eval.correlation_every, step);
  }
  Replicas replicas() const { return {collectives_, launch_.placement, fleet_, spec_.batches.weights()}; }
  std::string prepare_step();
  RunResult stop_within_step(const std::string& reason);
  void make_step();
  bool time_check_due() const;
  double check_time();
  bool meet();
  void record_steps(const std::vector<StepEvent>& events);
  void record_correlation(const StepEvent& event, Replicas& replicas);
  void record_attention();
  bool run_evaluation(Replicas& replicas);
  void record_merge(Replicas& replicas);
  std::string broken_weights() const;
  void require_finite_weights() const;
  void require_sound();
  void require_unchanged_module();
  void publish(const std::string& status);
  void end_as(const std::string& status);
  void save(CheckpointKind kind);
  void show_step();
  void show_evaluation();
  RunResult stop(const std::string& reason);
  void finish();

  const RunSpec& spec_;
  const Launch& launch_;
  const World& world_;
  Fleet& fleet_;
  Collectives& collectives_;
  RunFolder* folder_;
  Log& log_;
  InputWatch input_watch_;
  Checkpoints checkpoints_;
  Evaluator evaluator_;
  std::optional<Recorder> recorder_;  // on rank 0, like the next two
  std::optional<History> history_;
  std::optional<ForecastCheck> forecast_check_;
  std::optional<int64_t> saved_at_;  // the step of the newest checkpoint
  Standing standing_;
  Pacer pacer_;
  std::optional<KeptNotice> kept_notice_;  // on rank 0
  Progress progress_;

  std::map<int, Correlation> correlations_before_stage_;  // in this step
  std::optional<Evaluation>
      unshown_evaluation_;  // a result is shown once any checkpoint of its step is saved
  bool has_recorded_attention_ = false;
  double shown_loss_ = NAN;  // an asynchronous step may bring no new loss
  int64_t module_checked_at_ = 0;
  int64_t next_time_check_ = 0;
  double earlier_wall_s_;
  Stopwatch wall_;
  std::vector<double> step_ends_s_;  // since the last meeting
};

}  // namespace skerry
