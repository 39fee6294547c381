#pragma once

#include <string>
#include <vector>

#include "base/log.hpp"
#include "base/stopwatch.hpp"
#include "engine/fleet.hpp"
#include "folder/checkpoints.hpp"
#include "measure/progress.hpp"
#include "measure/recorder.hpp"
#include "train/stop_request.hpp"

namespace skerry {

/// The step loop. Ranks run on by themselves and meet about twice a second, or where something is due, to
/// collect the losses and to decide together. When they meet changes no result.
class Trainer {
 public:
  /// Goes on from the newest checkpoint, if there is one.
  Trainer(const RunSpec& spec, const Launch& launch, const World& world, Fleet& fleet, Recorder& recorder,
          Log& log);

  int64_t step() const { return step_; }

  /// Returns finished or stopped. Throws SharedError otherwise, having kept the metrics.
  ExitCode run();

 private:
  struct Decision {
    std::string stop_reason;
    bool save = false;
    int64_t steps_to_next_meeting = 1;

    static auto fields(auto& self) {
      return std::tie(self.stop_reason, self.save, self.steps_to_next_meeting);
    }
  };

  ExitCode loop();
  bool is_due(int64_t every) const { return every > 0 && step_ % every == 0; }
  bool evaluation_due() const;
  bool meeting_due() const;
  void collect_records();
  void record_attention();
  Decision decide();
  bool run_evaluation();
  ExitCode stop(const std::string& reason);
  void record_merge();
  void run_correlation();
  void save();
  void finish();
  void require_finite_weights() const;

  const RunSpec& spec_;
  const Launch& launch_;
  const World& world_;
  Fleet& fleet_;
  Recorder& recorder_;
  Log& log_;
  int64_t micro_batch_;
  Checkpoints checkpoints_;
  StopRequest stop_request_;
  int64_t step_;
  Progress progress_;

  int64_t steps_between_meetings_ = 1;
  std::vector<double> step_ends_s_;  // since the last meeting
  double earlier_wall_s_ = 0;
  double save_cost_s_ = 0;
  Stopwatch wall_;
  Stopwatch since_meeting_;
  Stopwatch since_save_;
};

}  // namespace skerry
