#include "sweep/sweep.hpp"

#include <algorithm>
#include <cmath>

#include "base/late_reads.hpp"
#include "base/slurm.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "folder/earlier_run.hpp"
#include "folder/run_folder.hpp"
#include "sweep/jobs.hpp"
#include "sweep/lanes.hpp"
#include "sweep/report.hpp"
#include "sweep/side_by_side.hpp"
#include "train/stop_request.hpp"

namespace skerry {
namespace {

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

// Whether an earlier start of this job left the run at run.stop-after.
bool rests_at_stop_after(const StudyRun& run, const World& world) {
  const auto rests = [&] {
    if (quick_status(run.folder) != "stopped") return false;
    return settings_of(run).stop_after ==
           std::llround(read_metrics(run.folder / metrics_file, Keep::last).last("train/step").value_or(0));
  };
  return world.from_root(rests);
}

std::string stop_reason(const World& world) {
  return std::ranges::max(world.all_gather(StopRequest(0).reason(0)));
}

RunResult stop_between_runs(const std::string& reason, Log& log) {
  log.line(concat("Stopped between runs (", reason, ")"));
  return {ExitCode::stopped, reason};
}

// All at once, so that a sweep that is cut short goes on without --overwrite, and leaves no older result.
void clear_folders(const Numbered& runs, const World& world, Log& log) {
  world.from_root([&] {
    for (const auto& [number, run] : runs) {
      if (fs::exists(run.folder)) RunFolder(run.folder, log).clear();
    }
  });
}

// How the runs so far have gone.
struct Tally {
  std::string stop_reason;  // of a signal or a time limit, which ends them all
  bool stopped_a_run = false;
  std::vector<size_t> diverged;

  void add(const Tally& other) {
    if (stop_reason.empty()) stop_reason = other.stop_reason;
    stopped_a_run = stopped_a_run || other.stopped_a_run;
    std::ranges::copy(other.diverged, std::back_inserter(diverged));
  }

  static auto fields(auto& self) { return std::tie(self.stop_reason, self.stopped_a_run, self.diverged); }
};

// Trains the waves of a sweep.
class Sweeper {
 public:
  Sweeper(const Numbered& runs, const SweepFlags& flags, const JobPlanner& planner, const Board* board)
      : runs_(&runs), flags_(&flags), planner_(&planner), board_(board) {}

  Tally train_wave(const Wave& wave, const World& world, Log& log) const {
    if (wave.lane_size == 0) return train_jobs(wave, world, flags_->lane, log, /*has_company=*/false);
    const std::vector<std::vector<int>> lanes = lanes_of(world.hosts(), wave.lane_size);
    const Log::Style beside =
        world.from_root([&] { return log.has_bar(); }) ? Log::Style::beside_bar : Log::Style::lines;
    const auto in_lane = [&](const Lane& lane) {
      Log own(lane.world.is_root() ? beside : Log::Style::silent);
      const bool has_company = lanes.size() > 1 && wave.jobs.size() > 1;
      if (!has_company && lane.number > 0) return Tally();
      try {
        Tally tally = train_jobs(wave, lane.world, &lane.hardware, world.is_root() ? log : own, has_company);
        if (has_company && !tally.stop_reason.empty()) board_->post_stop(tally.stop_reason);
        return lane.world.is_root() ? tally : Tally();
      } catch (const std::exception&) {
        if (has_company) board_->post_stop("another run has failed");
        throw;
      }
    };
    Tally all;
    for (const Tally& tally : side_by_side(lanes, settings_of(run_at(wave.jobs[0][0])), world, in_lane))
      all.add(tally);
    return all;
  }

 private:
  const StudyRun& run_at(size_t place) const { return (*runs_)[place].second; }

  // With company, a lane takes the next job that no other has claimed.
  Tally train_jobs(const Wave& wave, const World& world, const Hardware* hardware, Log& log,
                   bool has_company) const {
    const StopSource other_lanes([&] { return has_company ? board_->stop_reason() : ""; });
    Tally tally;
    for (const Job& job : wave.jobs) {
      if (has_company && !world.from_root([&] { return board_->claim(concat(job.front())); })) continue;
      std::optional<size_t> source;
      for (const size_t place : job) {
        if (tally.stop_reason = stop_reason(world); !tally.stop_reason.empty()) return tally;
        const RunResult end = take_logged_turn(place, source, hardware, world, log, has_company);
        if (end.code == ExitCode::diverged) tally.diverged.push_back(place);
        tally.stopped_a_run = tally.stopped_a_run || end.code == ExitCode::stopped;
        if (end.code == ExitCode::stopped && end.stop_reason != stop_after_reason) {
          tally.stop_reason = end.stop_reason;
          return tally;
        }
        if (!end.is_retimed) source = place;
      }
    }
    return tally;
  }

  // `source` is the run that it may be retimed from.
  RunResult take_logged_turn(size_t place, std::optional<size_t> source, const Hardware* hardware,
                             const World& world, Log& log, bool has_company) const {
    const auto is_first_mention = [&](std::string_view text) {
      return board_ == nullptr || board_->claim(concat("warning-", Key(0).fold(text).bits()));
    };
    const size_t number = (*runs_)[place].first;
    const bool is_brief = !flags_->only && !flags_->is_verbose;
    RunResult end;
    {
      const Log::Scope scope(log, {is_brief, has_company ? concat("[", number, "] ") : "", is_first_mention});
      log.line(concat("\nRun ", number, ": ", run_at(place).name));
      end = take_turn(place, {hardware, source ? run_at(*source).folder : ""}, world, log);
    }
    if (is_brief && world.is_root())
      log.line(outcome_line(place, *runs_, end, end.is_retimed ? source : std::nullopt));
    return end;
  }

  RunResult take_turn(size_t place, const Arrangement& arrangement, const World& world, Log& log) const {
    const StudyRun& run = run_at(place);
    if (lacks_trunk(run, world)) {
      log.line(
          concat("It branches from run ", *run.trunk, ", which has not got that far, so it is left out"));
      return {};
    }
    // Only the user's own command takes a run beyond run.stop-after.
    if (is_requeued() && rests_at_stop_after(run, world)) return {ExitCode::stopped, stop_after_reason};
    take_late_reads();  // those are other runs' files
    const RunOutline& outline = planner_->outline(place);
    try {
      return on_ranks(
          run, arrangement.hardware != nullptr ? outline.useful_ranks : outline.nodes, world,
          [&](const World& part) { return train(run.config, flags_->mode, part, log, arrangement); });
    } catch (const SharedError& error) {
      if (error.code() != ExitCode::diverged) throw;
      log.warn(error.what(), "diverged");
      return {ExitCode::diverged};
    }
  }

  const Numbered* runs_;
  const SweepFlags* flags_;
  const JobPlanner* planner_;
  const Board* board_;
};

void show_plan_of(size_t number, const StudyRun& run, const Hardware* lane, const World& world, Log& log) {
  log.line(concat("\nRun ", number, ": ", run.name));
  const bool waits = lacks_trunk(run, world);
  if (waits)
    log.line(concat("It branches from run ", *run.trunk,
                    ", which has not got that far, so this plan starts at step 0"));
  const Config config = waits ? without_trunk(run).config : run.config;
  on_ranks(run, lane != nullptr ? world.size() : settings_of(run).nodes.value_or(world.size()), world,
           [&](const World& part) { return train(config, TrainMode::dry_run, part, log, {lane, ""}); });
}

// Studies may share a folder.
fs::path board_folder(const StudyFile& study, const Numbered& runs) {
  uint32_t sum = 0;
  for (const auto& [number, run] : runs) sum = checksum(run.name, sum);
  return study.out / concat(".sweep-", std::hex, sum);
}

Tally train_all(const StudyFile& study, const Numbered& runs, std::vector<RunOutline> outlines,
                const SweepFlags& flags, const World& world, Log& log) {
  const bool starts_anew = flags.mode == TrainMode::overwrite && !is_requeued();
  std::optional<Board> board;
  if (world.size() > 1 && runs.size() > 1) board.emplace(board_folder(study, runs), starts_anew, world);
  if (starts_anew) clear_folders(runs, world, log);
  Board* const shared = board ? &*board : nullptr;
  JobPlanner planner(runs, std::move(outlines), flags.mode, shared, world);
  const Sweeper sweeper(runs, flags, planner, shared);
  if (flags.lane != nullptr) return sweeper.train_wave({0, {{0}}}, world, log);
  Tally tally;
  for (std::vector<Wave> waves; !(waves = planner.next_generation()).empty();) {
    for (const Wave& wave : waves) {
      tally.add(sweeper.train_wave(wave, world, log));
      if (!tally.stop_reason.empty()) return tally;
    }
  }
  world.barrier();
  if (board && !tally.stopped_a_run) board->finish();
  return tally;
}

}  // namespace

std::string list_study(const StudyFile& study, const std::optional<std::string>& only) {
  return listing(choose_runs(study, only));
}

RunResult sweep(const StudyFile& study, const SweepFlags& flags, const World& world, Log& log) {
  const std::optional<std::string>& only = flags.only;
  const Numbered runs = choose_runs(study, only);
  for (const std::string& warning : study.warnings) log.warn(warning, "overridden");
  require_shared_effect(study, runs, !only, world, log);
  if (flags.mode == TrainMode::dry_run && !only) {
    show_dry_run(runs, world, log);
    return {};
  }
  Tally tally;
  if (flags.mode == TrainMode::dry_run) {
    show_plan_of(runs[0].first, runs[0].second, flags.lane, world, log);
  } else {
    // A fault in the last run must not wait for the others to finish.
    std::vector<RunOutline> outlines;
    for (const auto& [number, run] : runs) {
      if (const std::string reason = stop_reason(world); !reason.empty())
        return stop_between_runs(reason, log);
      outlines.push_back(check_beforehand(run, only.has_value(), flags.mode, world));
    }
    tally = train_all(study, runs, std::move(outlines), flags, world, log);
  }
  if (!tally.stop_reason.empty() && !tally.stopped_a_run) return stop_between_runs(tally.stop_reason, log);
  RunResult outcome;
  if (tally.stopped_a_run)
    outcome = {ExitCode::stopped, tally.stop_reason.empty() ? stop_after_reason : tally.stop_reason};
  if (world.is_root()) log.line(closing_lines(study, runs, !only && !flags.is_verbose, outcome));
  world.barrier();
  if (tally.stopped_a_run || tally.diverged.empty()) return outcome;
  std::ranges::sort(tally.diverged);
  std::vector<std::string> names;
  names.reserve(tally.diverged.size());
  for (const size_t place : tally.diverged) names.push_back(runs[place].second.name);
  throw SharedError(ExitCode::diverged, names.size(), " of ", runs.size(),
                    " runs diverged: ", join(names, "; "));
}

}  // namespace skerry
