#include "sweep/sweep.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <map>
#include <set>

#include "base/late_reads.hpp"
#include "base/script_event.hpp"
#include "base/slurm.hpp"
#include "base/strings.hpp"
#include "base/table.hpp"
#include "base/units.hpp"
#include "folder/earlier_run.hpp"
#include "folder/run_folder.hpp"
#include "io/checkpoint_store.hpp"
#include "io/metrics.hpp"
#include "spec/settings.hpp"
#include "sweep/study.hpp"
#include "train/stop_request.hpp"

namespace skerry {
namespace {

using Numbered = std::vector<std::pair<size_t, StudyRun>>;

Numbered choose_runs(const StudyFile& study, const std::optional<std::string>& only) {
  if (std::error_code unreadable; fs::is_regular_file(study.out / metrics_file, unreadable))
    throw InputError(study.out.string(), " holds a single run; choose another run.out for the study");
  Numbered runs;
  if (!only) {
    for (StudyRun& run : expand(study)) runs.emplace_back(runs.size(), std::move(run));
    return runs;
  }
  const int64_t number = parse_integer(*only).value_or(-1);
  const std::vector<StudyRun> all = expand(study, static_cast<size_t>(number));
  if (number < 0 || number >= std::ssize(all))
    throw InputError("--only must be from 0 to ", all.size() - 1, ", got '", *only,
                     "'; --list shows the runs");
  return {{number, all[number]}};
}

// A script gets the same list as events.
std::string listing(const Numbered& runs) {
  std::vector<std::string> lines;
  const auto width = static_cast<int>(std::to_string(runs.back().first).size());
  for (const auto& [number, run] : runs) {
    const std::string status = quick_status(run.folder);
    lines.push_back(concat(std::setw(width), number, "  ", std::left, std::setw(10), status, run.name,
                           run.trunk ? concat(" (from run ", *run.trunk, ")") : ""));
    ScriptEvent("listed")
        .number("number", number)
        .number("trunk", run.trunk)
        .text("status", status)
        .text("name", run.name)
        .text("folder", run.folder.string())
        .write();
  }
  return join(lines, "\n");
}

RunSettings settings_of(const StudyRun& run) {
  Options options(run.config);
  return RunSettings(options);
}

// Does `work` on the ranks that the run has nodes for, and gives all ranks its result or its error.
template <class Work>
auto on_ranks_of(const StudyRun& run, const World& world, const Work& work) {
  const auto ranks = std::min<int64_t>(world.size(), settings_of(run).nodes.value_or(world.size()));
  try {
    return world.on_first(static_cast<int>(ranks), work);
  } catch (const SharedError& error) {
    throw SharedError(error.code(), run.name, ": ", error.what());
  }
}

RunResult train_run(const StudyRun& run, TrainMode mode, const World& world, Log& log) {
  take_late_reads();  // those are other runs' files
  try {
    return on_ranks_of(run, world, [&](const World& part) { return train(run.config, mode, part, log); });
  } catch (const SharedError& error) {
    if (error.code() != ExitCode::diverged) throw;
    log.warn(error.what(), "diverged");
    return {ExitCode::diverged};
  }
}

// Whether an earlier start of this job left the run at run.stop-after.
bool rests_at_stop_after(const StudyRun& run, const World& world) {
  const auto rests = [&] {
    if (quick_status(run.folder) != "stopped") return false;
    return settings_of(run).stop_after ==
           std::llround(read_metrics(run.folder / metrics_file, Keep::last).last("train/step").value_or(0));
  };
  return world.from_root(rests);
}

bool lacks_trunk(const StudyRun& run, const World& world) {
  return run.trunk && world.from_root([&] {
    return run.trunk_step
               ? !fs::exists(CheckpointStore(run.trunk_folder / checkpoints_folder).folder(*run.trunk_step))
               : quick_status(run.trunk_folder) != "finished";
  });
}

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

// All that can be checked of a branch whose trunk is still to be trained.
StudyRun without_trunk(StudyRun run) {
  run.config.erase("run.from");
  return run;
}

void check_beforehand(const StudyRun& run, bool is_alone, TrainMode mode, const World& world) {
  const bool waits =
      lacks_trunk(run, world) || (run.trunk && !is_alone && mode == TrainMode::overwrite && !is_requeued());
  if (waits && (is_alone || mode != TrainMode::overwrite)) require_step_to_come(run, world);
  if (waits && is_alone)
    throw InputError(run.name, " branches from run ", *run.trunk,
                     ", which has not got that far; train that first, with --only ", *run.trunk);
  on_ranks_of(run, world, [&](const World& part) {
    check_run(waits ? without_trunk(run).config : run.config, waits ? TrainMode::overwrite : mode, part);
  });
}

// An option that the runs share must do something in one of them. Only runs that differ in an option which
// decides that need to be asked.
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

RunResult take_turn(const StudyRun& run, TrainMode mode, const World& world, Log& log) {
  if (lacks_trunk(run, world)) {
    log.line(concat("It branches from run ", *run.trunk, ", which has not got that far",
                    mode == TrainMode::dry_run ? ", so this plan starts at step 0" : ", so it is left out"));
    if (mode == TrainMode::dry_run) train_run(without_trunk(run), mode, world, log);
    return {};
  }
  // Only the user's own command takes a run beyond run.stop-after.
  if (is_requeued() && rests_at_stop_after(run, world)) return {ExitCode::stopped, stop_after_reason};
  return train_run(run, mode, world, log);
}

std::string outcome_line(size_t number, const Numbered& runs, const RunResult& end) {
  const StudyRun& run = runs[number].second;
  size_t name_width = 0;
  for (const auto& [other, each] : runs) name_width = std::max(name_width, each.name.size());
  const std::string start = concat(std::setw(static_cast<int>(concat(runs.size() - 1).size())), number, "  ",
                                   std::left, std::setw(static_cast<int>(name_width)), run.name, "  ");
  const std::string status = quick_status(run.folder);
  if (status == "new")
    return concat(start,
                  run.trunk ? concat("left out, since run ", *run.trunk, " has not got that far") : status);
  const Metrics metrics = read_metrics(run.folder / metrics_file, Keep::last);
  const auto step = metrics.last("train/step");
  const auto loss = metrics.last("eval/global_loss");
  return concat(start, end.had_finished ? "already " : "", status, " at step ",
                step ? std::llround(*step) : metrics.first_step(),
                end.stop_reason.empty() ? "" : concat(" (", end.stop_reason, ")"),
                loss && status == "finished" ? ", validation loss " + format_fixed(*loss, 4) : "",
                step ? concat(", after ", format_seconds(metrics.last("time/wall").value_or(0))) : "");
}

std::string closing_lines(const StudyFile& study, const Numbered& runs, bool is_brief, const RunResult& end) {
  const std::string all = listing(runs);  // a script gets its events either way
  if (!is_brief) return concat("\nThe runs in ", study.out.string(), ":\n", all);
  return concat(
      "The runs are in ", study.out.string(), ".",
      end.code == ExitCode::stopped ? " Run the same command, without --overwrite, to resume." : "");
}

Cells outline_cells(size_t number, const StudyRun& run, const std::string& status,
                    const RunOutline& outline) {
  const auto if_known = [&](const std::string& text) { return outline.has_length ? text : "-"; };
  return {concat(number),
          run.name + (run.trunk ? concat(" (from run ", *run.trunk, ")") : ""),
          status,
          concat(outline.nodes),
          format_count(outline.parameters),
          if_known(format_count(outline.steps)),
          if_known(format_count(outline.tokens)),
          format_bytes(outline.memory_bytes),
          if_known(format_seconds(outline.simulated_s))};
}

void show_dry_run(const Numbered& runs, const World& world, Log& log) {
  std::vector<Cells> table{
      {"Run", "Name", "Status", "Nodes", "Parameters", "Steps", "Tokens", "Memory", "Simulated time"}};
  std::set<std::string> notes;
  std::map<std::string, std::vector<std::string>> warned_runs;  // by the warning
  for (const auto& [number, run] : runs) {
    const bool waits = lacks_trunk(run, world);
    if (run.trunk)
      notes.insert(waits ? "A branch whose trunk has not got that far is planned from step 0."
                         : "The figures of a branch whose trunk has been trained start where it branches.");
    const Config config = waits ? without_trunk(run).config : run.config;
    const RunOutline outline =
        on_ranks_of(run, world, [&](const World& part) { return outline_run(config, part); });
    for (const std::string& warning : outline.warnings) warned_runs[warning].push_back(run.name);
    table.push_back(
        outline_cells(number, run, world.from_root([&] { return quick_status(run.folder); }), outline));
  }
  for (const auto& [warning, names] : warned_runs) {
    log.warn(concat(names.front(),
                    names.size() > 1 ? " and " + counted(std::ssize(names) - 1, "other run") : "", ": ",
                    warning));
  }
  log.line(format_table(table, 3));
  for (const std::string& note : notes) log.line(note);
  log.line("To see all the options of one run, add --only and its number.");
}

std::optional<RunResult> stop_on_signal(const World& world, Log& log) {
  const std::string reason = std::ranges::max(world.all_gather(StopRequest(0).reason(0)));
  if (reason.empty()) return std::nullopt;
  log.line(concat("Stopped between runs (", reason, ")"));
  return RunResult{ExitCode::stopped, reason};
}

// All at once, so that a sweep that is cut short goes on without --overwrite, and leaves no older result.
void clear_folders(const Numbered& runs, const World& world, Log& log) {
  world.from_root([&] {
    for (const auto& [number, run] : runs) {
      if (fs::exists(run.folder)) RunFolder(run.folder, log).clear();
    }
  });
}

}  // namespace

std::string list_study(const StudyFile& study, const std::optional<std::string>& only) {
  return listing(choose_runs(study, only));
}

RunResult sweep(const StudyFile& study, const SweepFlags& flags, const World& world, Log& log) {
  const std::optional<std::string>& only = flags.only;
  const TrainMode mode = flags.mode;
  const bool is_brief = !only && !flags.is_verbose;
  const Numbered runs = choose_runs(study, only);
  for (const std::string& warning : study.warnings) log.warn(warning, "overridden");
  require_shared_effect(study, runs, !only, world, log);
  if (mode == TrainMode::dry_run && !only) {
    show_dry_run(runs, world, log);
    return {};
  }
  // A fault in the last run must not wait for the others to finish.
  for (size_t i = 0; i < runs.size() && mode != TrainMode::dry_run; ++i) {
    if (const auto stop = stop_on_signal(world, log)) return *stop;
    check_beforehand(runs[i].second, only.has_value(), mode, world);
  }
  if (mode == TrainMode::overwrite && !is_requeued()) clear_folders(runs, world, log);

  RunResult outcome;
  std::vector<std::string> diverged;
  for (const auto& [number, run] : runs) {
    if (const auto stop = stop_on_signal(world, log)) return *stop;
    log.set_brief(is_brief);
    log.line(concat("\nRun ", number, ": ", run.name));
    const RunResult end = take_turn(run, mode, world, log);
    log.set_brief(false);
    if (is_brief && world.is_root()) log.line(outcome_line(number, runs, end));
    if (end.code == ExitCode::diverged) diverged.push_back(run.name);
    if (end.code != ExitCode::stopped) continue;
    outcome = end;
    if (end.stop_reason != stop_after_reason) break;  // a signal or a time limit ends them all
  }
  if (world.is_root()) log.line(closing_lines(study, runs, is_brief, outcome));
  world.barrier();
  if (outcome.code == ExitCode::stopped || diverged.empty()) return outcome;
  throw SharedError(ExitCode::diverged, diverged.size(), " of ", runs.size(),
                    " runs diverged: ", join(diverged, "; "));
}

}  // namespace skerry
