#include "sweep/jobs.hpp"

#include <algorithm>
#include <map>

#include "base/strings.hpp"
#include "folder/earlier_run.hpp"
#include "sweep/lanes.hpp"
#include "sweep/side_by_side.hpp"

namespace skerry {
namespace {

constexpr const char* left_out = "left out";

bool has_ended(const std::string& status) {
  return status == "finished" || status == "diverged" || status == left_out;
}

std::optional<int> kept_size(const Board* board, size_t place) {
  if (board == nullptr || !board->lane_sizes().contains(place)) return std::nullopt;
  return board->lane_sizes().at(place);
}

}  // namespace

JobPlanner::JobPlanner(const Numbered& runs, std::vector<RunOutline> outlines, TrainMode mode, Board* board,
                       const World& world)
    : runs_(&runs),
      outlines_(std::move(outlines)),
      mode_(mode),
      board_(board),
      world_(&world),
      is_taken_(runs.size()) {}

std::vector<size_t> JobPlanner::take_generation() {
  std::vector<size_t> places;
  for (size_t place = 0; place < runs_->size(); ++place) {
    const std::optional<size_t> trunk = (*runs_)[place].second.trunk;
    if (!is_taken_[place] && (!trunk || runs_->size() == 1 || is_taken_[*trunk])) places.push_back(place);
  }
  for (const size_t place : places) is_taken_[place] = true;
  statuses_ = world_->from_root([&] {
    std::vector<std::string> statuses(runs_->size());
    for (const size_t place : places) statuses[place] = quick_status((*runs_)[place].second.folder);
    return statuses;
  });
  return places;
}

// Branches are twins only if their trunks are, or are the same run.
std::vector<Job> JobPlanner::jobs_of(const std::vector<size_t>& places) {
  std::vector<Job> jobs;
  std::map<std::string, size_t> job_of;
  for (const size_t place : places) {
    const StudyRun& run = (*runs_)[place].second;
    const bool has_trunk_here = run.trunk && runs_->size() > 1;
    const bool is_left_out = has_trunk_here && lacks_trunk(run, *world_);
    if (has_trunk_here && !is_left_out)
      outlines_[place] = check_beforehand(run, /*is_alone=*/true, mode_, *world_);
    if (is_left_out) statuses_[place] = left_out;
    std::string& key = outlines_[place].training_key;
    key = key.empty() || is_left_out
              ? concat("run ", place)
              : concat(key, " from ",
                       has_trunk_here ? outlines_[*run.trunk].training_key : text_in(run.config, "run.from"));
    const auto [job, is_new] = job_of.try_emplace(key, jobs.size());
    if (is_new) jobs.emplace_back();
    jobs[job->second].push_back(place);
  }
  for (Job& job : jobs)
    std::ranges::stable_partition(job, [&](size_t place) { return has_ended(statuses_[place]); });
  return jobs;
}

std::vector<bool> JobPlanner::fit_in_lanes(const std::vector<const StudyRun*>& runs, int size) const {
  const auto misfits_in = [&](const Lane& lane) {
    std::vector<size_t> misfits;
    for (size_t i = 0; i < runs.size(); ++i) {
      if (!lane.world.all(fits(runs[i]->config, lane.world, lane.hardware))) misfits.push_back(i);
    }
    return misfits;
  };
  std::vector<bool> flags(runs.size(), true);
  for (const auto& misfits :
       side_by_side(lanes_of(world_->hosts(), size), settings_of(*runs.front()), *world_, misfits_in)) {
    for (const size_t i : misfits) flags[i] = false;
  }
  return flags;
}

// Of jobs on the same devices. A run with one node per rank needs all the ranks.
std::vector<int> JobPlanner::lane_sizes(const std::vector<Job>& jobs) const {
  std::vector<int> sizes(jobs.size());
  std::vector<LaneLoad> loads;
  std::map<int, std::vector<size_t>> by_size;  // under 0 are those that have none yet
  for (size_t i = 0; i < jobs.size() && world_->size() > 1; ++i) {
    const size_t place = jobs[i].front();
    if (has_ended(statuses_[place]) || !settings_of((*runs_)[place].second).nodes) continue;
    const std::optional<int> kept = kept_size(board_, place);
    if (kept != 0) by_size[kept.value_or(0)].push_back(i);
    if (!kept)
      loads.push_back({outlines_[place].flops, outlines_[place].nodes, outlines_[place].useful_ranks});
  }
  for (const auto& [kept, chosen] : by_size) {
    const int size = kept > 0 ? kept : best_lane_size(loads, world_->hosts());
    std::vector<const StudyRun*> runs;
    for (const size_t i : chosen) runs.push_back(&(*runs_)[jobs[i].front()].second);
    const std::vector<bool> fit = fit_in_lanes(runs, size);
    for (size_t i = 0; i < chosen.size(); ++i) {
      sizes[chosen[i]] = fit[i] ? size : 0;
      if (board_ != nullptr) board_->keep_lane_size(jobs[chosen[i]].front(), sizes[chosen[i]]);
    }
  }
  return sizes;
}

std::vector<Wave> JobPlanner::next_generation() {
  std::map<std::string, std::vector<Job>> by_devices;
  for (Job& job : jobs_of(take_generation())) {
    const RunSettings run = settings_of((*runs_)[job.front()].second);
    by_devices[concat(run.device, " ", join(run.devices))].push_back(std::move(job));
  }
  std::vector<Wave> waves;
  for (const auto& [devices, jobs] : by_devices) {
    const std::vector<int> sizes = lane_sizes(jobs);
    std::map<int, std::vector<Job>> by_size;
    for (size_t i = 0; i < jobs.size(); ++i) by_size[sizes[i]].push_back(jobs[i]);
    for (auto& [size, of_size] : by_size) {
      if (size > 0 && 2 * size <= world_->size())
        std::ranges::stable_sort(of_size, std::greater{},
                                 [&](const Job& job) { return outlines_[job.front()].flops; });
      waves.push_back({size, std::move(of_size)});
    }
  }
  if (board_ != nullptr) world_->from_root([&] { board_->store_lane_sizes(); });
  return waves;
}

}  // namespace skerry
