#include "spec/stage_warnings.hpp"

#include <algorithm>
#include <span>

#include "base/registry.hpp"
#include "base/strings.hpp"

namespace skerry {
namespace {

bool may_update(const StageSpec& stage) { return !stage.access || stage.updates(); }

// A plug-in that writes the weights may learn without gradients, as an evolution strategy does.
bool may_learn(const StageSpec& stage) {
  const auto is_its = [&](const auto& plugin) { return plugin.second.contains(stage.name); };
  return may_update(stage) || (stage.access->writes_params && std::ranges::any_of(plugin_keywords(), is_its));
}

}  // namespace

void require_sound_stages(const std::vector<StageSpec>& stages) {
  if (std::ranges::none_of(stages, may_learn))
    throw InputError(
        "no stage updates the weights from the gradients, so the model cannot learn; add optimizer to "
        "strategy.stages");
  std::string updater;
  for (size_t i = 0; i < stages.size(); ++i) {
    const StageSpec& stage = stages[i];
    const bool is_too_late =
        !updater.empty() && std::ranges::none_of(std::span(stages).subspan(i), may_learn);
    if (is_too_late && stage.access->writes_grads) {
      throw InputError(stage.name, " changes the gradients after ", updater,
                       " has used them, so that has no effect on training; put it before ", updater,
                       " in strategy.stages");
    }
    if (stage.updates()) updater = stage.name;
  }
}

void require_scaled_updates(const std::vector<StageSpec>& stages) {
  const auto follows = [](const StageSpec& stage) { return stage.access && stage.access->follows_scaling; };
  const bool has_optimizer = std::ranges::any_of(stages, follows);
  for (const StageSpec& stage : stages) {
    if (follows(stage) || !(has_optimizer ? stage.updates() : may_learn(stage))) continue;
    throw InputError("the model scales the rates of its weights, and the stage ", stage.name,
                     " updates them by a rule that would ignore that; set model.parametrisation to standard");
  }
}

std::vector<std::string> stage_warnings(const std::vector<StageSpec>& stages, int64_t first_step,
                                        int64_t steps) {
  std::vector<std::string> warnings;
  std::vector<std::string> updaters;
  for (const StageSpec& stage : stages) {
    if (stage.updates()) updaters.push_back(stage.name);
    const auto comes = [&](const Forecast& sync) {
      return sync.at.count_until(std::min(steps, sync.last_step)) > sync.at.count_until(first_step);
    };
    if (!stage.syncs.empty() && std::ranges::none_of(stage.syncs, comes)) {
      warnings.push_back(stage.next_sync(first_step) > int64_t{1} << 59U
                             ? concat(stage.name, " would sync before the branch, so it will never sync")
                             : concat(stage.name, " first syncs at step ", stage.next_sync(first_step),
                                      " but the run ends at step ", steps,
                                      ", so it will never sync; shorten its period, or lengthen the run"));
      continue;
    }
    for (const Forecast& sync : stage.syncs) {
      if (sync.leaves_weights && !comes(sync))
        warnings.push_back(concat(stage.name, " first syncs some of its state at step ",
                                  sync.at.next_after(first_step), " but the run ends at step ", steps,
                                  "; shorten that period, or lengthen the run"));
    }
  }
  if (updaters.size() > 1)
    warnings.push_back(
        concat(join(updaters, " and "),
               " each update the weights from the same gradients; keep one in strategy.stages"));
  return warnings;
}

}  // namespace skerry
