#include "folder/extension.hpp"

#include <cmath>

#include "base/units.hpp"
#include "io/checkpoint_store.hpp"
#include "io/run_files.hpp"

namespace skerry {
namespace {

// Each is larger for a longer run, and infinite where there is no such limit.
struct Limits {
  // A federated run's options do not state its last step.
  Limits(const Config& config, const std::string& planned_steps) {
    steps =
        parse_real(planned_steps.empty() ? text_in(config, "run.steps") : planned_steps).value_or(INFINITY);
    seconds = parse_seconds(text_in(config, "run.stop-at-time")).value_or(INFINITY);
    if (seconds == 0) seconds = INFINITY;
    progress = -parse_real(text_in(config, "run.stop-at-loss")).value_or(-INFINITY);
  }

  bool operator==(const Limits&) const = default;

  double steps;
  double seconds;
  double progress;
};

Limits limits_of(const Metrics& metrics) {
  return {parse_saved_ini(metrics.config, metrics_file), metrics.attribute(planned_steps_attribute)};
}

// The first step that has been made by `last` whose rate would change with the length.
std::optional<int64_t> first_changed_rate(const RunSpec& spec, int64_t old_steps, int64_t last) {
  last = spec.protocol->last_scheduled_step(last);
  for (int64_t step = spec.first_step + 1; step <= last; ++step) {
    const auto changes = [&](const ScheduleSettings& schedule) {
      return schedule.rate_at(1, std::min(step, old_steps), old_steps) !=
             schedule.rate_at(1, std::min(step, spec.steps), spec.steps);
    };
    if (changes(spec.settings.schedule) ||
        (spec.strategy.outer_schedule && changes(*spec.strategy.outer_schedule)))
      return step;
  }
  return std::nullopt;
}

}  // namespace

bool is_limit(const std::string& key) {
  return key == "run.steps" || key == "run.epochs" || key == "run.tokens" || key == "run.tokens-per-weight" ||
         key == "run.rounds" || key == "run.stop-at-loss" || key == "run.stop-at-time";
}

bool is_longer(const RunSpec& spec, const Metrics& earlier) {
  const Limits before = limits_of(earlier);
  const Limits now(parse_saved_ini(format_ini(spec.options().resolved()), metrics_file),
                   spec.settings.run.has_length() ? concat(spec.steps) : "");
  return now != before && now.steps >= before.steps && now.seconds >= before.seconds &&
         now.progress >= before.progress;
}

void require_same_past(const RunSpec& spec, const Metrics& earlier, bool has_finished) {
  const std::string folder = spec.settings.run.out.string();
  const std::vector<int64_t> saved = CheckpointStore(spec.settings.run.out / checkpoints_folder).steps();
  if (saved.empty() && has_finished) {
    throw InputError(
        "the run in ", folder,
        " has finished and kept no checkpoint, so it cannot go on. Start a new run from its weights with "
        "--model.init ",
        folder, " and another run.out, which loses the optimizer's state; or train again with --overwrite");
  }
  const double old_steps = limits_of(earlier).steps;
  if (saved.empty() || std::isinf(old_steps) || old_steps == static_cast<double>(spec.steps)) return;

  std::string cause;
  int64_t last_same = saved.front();
  if (const auto step = first_changed_rate(spec, static_cast<int64_t>(old_steps), saved.front())) {
    cause = concat("the schedule would have given step ", *step, " another rate",
                   *step > saved.front() ? ", and the rounds under way have already used that step's" : "");
    const auto before = std::ranges::find_if(saved, [&](int64_t kept) { return kept < *step; });
    if (before != saved.end()) last_same = *before;
  }
  for (const StageSpec& stage : spec.strategy.stages) {
    if (stage.reads_length) cause = concat("the stage ", stage.name, " depends on the run's length");
  }
  if (cause.empty()) return;
  throw InputError("the run in ", folder, " cannot be made longer: ", cause,
                   ". To go on from it all the same, branch with --run.from ", folder, "@", last_same,
                   " and another run.out; to replace it, add --overwrite");
}

}  // namespace skerry
