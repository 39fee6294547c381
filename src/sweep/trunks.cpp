#include "sweep/trunks.hpp"

#include <algorithm>
#include <ranges>

#include "base/options.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "spec/trunk.hpp"

namespace skerry {
namespace {

// The trunk's run that has the branch's value on every axis along which the trunk's runs differ.
size_t find_trunk(const Arm& trunk_arm, const std::vector<StudyRun>& runs, const StudyRun& branch,
                  const Setting& from) {
  std::vector<std::string> axes;
  for (size_t number = 0; number < runs.size(); ++number) {
    if (runs[number].arm != trunk_arm.name) continue;
    bool matches = true;
    for (const Axis& axis : trunk_arm.grid) {
      const std::string own = text_in(runs[number].config, axis.key);
      if (axis.values.size() == 1 || own.empty() || own == text_in(branch.config, axis.key)) continue;
      matches = false;
      if (std::ranges::find(axes, axis.key) == axes.end()) axes.push_back(axis.key);
    }
    if (matches) return number;
  }
  throw InputError(place_prefix(&from), "no run of the arm ", trunk_arm.name, " has the ",
                   join(axes, " and "), " of ", branch.name, "; give that arm the same values, or just one");
}

void keep_checkpoint(Config& trunk, std::optional<int64_t> step) {
  if (!step) {
    trunk["checkpoint.final"] = derived_setting("true");
    return;
  }
  std::vector<std::string> steps = split(text_in(trunk, "checkpoint.at"), ',');
  if (std::ranges::find(steps, concat(*step)) == steps.end()) steps.push_back(concat(*step));
  trunk["checkpoint.at"] = {join(steps)};
}

void require_in_order(const StudyRun& trunk, const StudyRun& branch, const Setting& from) {
  const auto trunk_end = parse_integer(text_in(trunk.config, "run.steps"));
  const auto branch_end = parse_integer(text_in(branch.config, "run.steps"));
  if (branch.trunk_step && (*branch.trunk_step < 1 || (trunk_end && *branch.trunk_step > *trunk_end)))
    throw InputError(place_prefix(&from), "the arm ", trunk.arm, " has no step ", *branch.trunk_step,
                     "; name a step from 1 to its run.steps");
  const bool may_end_early =
      std::ranges::any_of(std::array{"run.tokens", "run.tokens-per-weight", "run.epochs", "run.rounds",
                                     "run.stop-at-loss", "run.stop-at-time"},
                          [&](const char* key) { return trunk.config.contains(key); });
  const auto start = branch.trunk_step ? branch.trunk_step : may_end_early ? std::nullopt : trunk_end;
  if (start && branch_end && *branch_end <= *start)
    throw InputError(place_prefix(&from), "the arm ", branch.arm, " branches at step ", *start,
                     ", so its run.steps, which includes the trunk's, must be above that");
}

// An arm that others go on from is the first part of their run, so it follows their schedule and does not
// decay by itself. An arm that has its own kind of schedule, or its own length for it, keeps that.
void lend_schedule(const StudyRun& branch, StudyRun& trunk, const Setting& from) {
  for (const std::string section : {"schedule", "outer-schedule"}) {
    const std::string steps = section + ".steps";
    const auto is_shared = [&](const std::string& key) {
      return trunk.config.contains(key) && branch.config.contains(key) &&
             trunk.config.at(key).place == branch.config.at(key).place;
    };
    const std::string kind = keyword(text_in(trunk.config, section + ".kind"));
    const bool decays =
        (is_shared(section + ".kind") && kind != "constant") || is_shared(section + ".function");
    if (!decays || (trunk.config.contains(steps) && !trunk.config.at(steps).is_derived())) continue;
    const auto length = parse_integer(text_in(branch.config, steps, text_in(branch.config, "run.steps")));
    if (length) {
      trunk.config[steps] =
          derived_setting(concat(std::max(*length, parse_integer(text_in(trunk.config, steps)).value_or(0))));
    } else if (kind == "wsd") {
      trunk.config[steps] = derived_setting("1e15");  // so long that the decay never begins
    } else {
      throw InputError(place_prefix(&from), "the arm ", trunk.arm,
                       " would decay its rate by itself, since the arm ", branch.arm,
                       " does not give its length in steps; set ", steps, " in the arm ", trunk.arm,
                       " to the steps of the whole run");
    }
  }
}

}  // namespace

void link_trunks(const StudyFile& study, std::vector<StudyRun>& runs) {
  for (StudyRun& run : runs) {
    const auto arm = std::ranges::find(study.arms, run.arm, &Arm::name);
    if (arm == study.arms.end() || !arm->from) continue;
    const auto [name, step] = split_at_step(arm->from->text);
    const auto trunk_arm = std::ranges::find(study.arms.begin(), arm, keyword(name),
                                             [](const Arm& other) { return keyword(other.name); });
    if (trunk_arm == arm)
      throw InputError(place_prefix(&*arm->from), "from must name an arm above this one, got '", name,
                       "'; for a run outside the study, use run.from");
    run.trunk = find_trunk(*trunk_arm, runs, run, *arm->from);
    run.trunk_step = step;
    StudyRun& trunk = runs[*run.trunk];
    require_in_order(trunk, run, *arm->from);
    keep_checkpoint(trunk.config, step);
    run.trunk_folder = trunk.folder;
    run.config["run.from"] = {step ? concat(trunk.folder.string(), "@", *step) : trunk.folder.string()};
  }
  // From the last run back, so that a trunk hands the length of its own branches on to its trunk.
  for (const StudyRun& run : std::views::reverse(runs)) {
    if (run.trunk && !run.trunk_step)
      lend_schedule(run, runs[*run.trunk], *std::ranges::find(study.arms, run.arm, &Arm::name)->from);
  }
}

}  // namespace skerry
