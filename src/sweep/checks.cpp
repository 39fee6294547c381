#include "sweep/checks.hpp"

#include <algorithm>
#include <set>

#include "base/slurm.hpp"
#include "base/strings.hpp"
#include "folder/earlier_run.hpp"
#include "io/checkpoint_store.hpp"
#include "io/run_files.hpp"

namespace skerry {
namespace {

void require_step_to_come(const StudyRun& run, const World& world) {
  world.from_root([&] {
    const std::vector<int64_t> saved = CheckpointStore(run.trunk_folder / checkpoints_folder).steps();
    if (!run.trunk_step ||
        (quick_status(run.trunk_folder) != "finished" && (saved.empty() || saved.front() < *run.trunk_step)))
      return;
    throw InputError(run.name, " branches from step ", *run.trunk_step, " of run ", *run.trunk,
                     ", which has kept no checkpoint of it; name one of its steps (", join(saved),
                     "), or train it again with --only ", *run.trunk, " --overwrite");
  });
}

}  // namespace

RunSettings settings_of(const StudyRun& run) {
  Options options(run.config);
  return RunSettings(options);
}

bool lacks_trunk(const StudyRun& run, const World& world) {
  return run.trunk && world.from_root([&] {
    return run.trunk_step
               ? !fs::exists(CheckpointStore(run.trunk_folder / checkpoints_folder).folder(*run.trunk_step))
               : quick_status(run.trunk_folder) != "finished";
  });
}

StudyRun without_trunk(StudyRun run) {
  run.config.erase("run.from");
  return run;
}

RunOutline check_beforehand(const StudyRun& run, bool is_alone, TrainMode mode, const World& world) {
  const bool waits =
      lacks_trunk(run, world) || (run.trunk && !is_alone && mode == TrainMode::overwrite && !is_requeued());
  if (waits && (is_alone || mode != TrainMode::overwrite)) require_step_to_come(run, world);
  if (waits && is_alone)
    throw InputError(run.name, " branches from run ", *run.trunk,
                     ", which has not got that far; train that first, with --only ", *run.trunk);
  return on_ranks_of(run, world, [&](const World& part) {
    return check_run(waits ? without_trunk(run).config : run.config, waits ? TrainMode::overwrite : mode,
                     part);
  });
}

// Only runs that differ in an option which decides that need to be asked.
void require_shared_effect(const StudyFile& study, const Numbered& chosen, bool is_all, const World& world,
                           Log& log) {
  SharedOptions shared;
  const auto ask = [&](const StudyRun& run) {
    const Config config = run.trunk ? without_trunk(run).config : run.config;
    shared.add(config,
               on_ranks_of(run, world, [&](const World& part) { return idle_options(config, part); }));
  };
  const auto values = [](const StudyRun& run, const std::vector<std::string>& keys) {
    std::vector<std::string> texts{run.arm};
    for (const std::string& key : keys) texts.push_back(text_in(run.config, key));
    return texts;
  };
  std::set<std::vector<std::string>> asked;
  for (const auto& [number, run] : chosen) {
    if (asked.insert(values(run, {"strategy.kind", "strategy.stages"})).second) ask(run);
  }
  if (const std::string notice = shared.notice(); is_all && !notice.empty()) log.warn(notice);
  if (shared.unused().empty()) return;
  std::vector<std::string> deciders;
  for (const IdleOption& option : shared.unused())
    std::ranges::copy(option.deciders, std::back_inserter(deciders));
  asked.clear();
  for (const StudyRun& run : expand(study)) {
    if (!shared.unused().empty() && asked.insert(values(run, deciders)).second) ask(run);
  }
  shared.require_effect();
}

}  // namespace skerry
