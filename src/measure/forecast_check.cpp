#include "measure/forecast_check.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/units.hpp"
#include "spec/protocols/lockstep_forecast.hpp"

namespace skerry {
namespace {

// All that decides a transfer's time, apart from its size.
using Shape = std::tuple<Pattern, int64_t, bool, std::vector<int>, Targets>;

Shape shape_of(const Transfer& transfer) {
  return {transfer.pattern, transfer.overlap, transfer.during_backward, transfer.members, transfer.targets};
}

}  // namespace

void ForecastCheck::add_step(const StepEvent& event) {
  std::vector<int> live;
  for (int node = 0; node < std::ssize(event.live); ++node) {
    if (event.live[node]) live.push_back(node);
  }
  for (int stage = 0; stage < std::ssize(stages_); ++stage) {
    if (spec_->strategy.stages[stage].syncs.empty()) continue;
    Tally& tally = stages_[stage];
    std::vector<Transfer> announced;
    add_announced(*spec_, spec_->strategy, stage, event.step, live, announced);
    std::multiset<Shape> expected;
    for (const Transfer& transfer : announced) {
      expected.insert(shape_of(transfer));
      tally.announced_bytes += transfer.total_bytes();
    }
    std::multiset<Shape> made;
    for (const Transfer& transfer : event.transfers) {
      if (transfer.stage != stage) continue;
      made.insert(shape_of(transfer));
      tally.sent_bytes += transfer.total_bytes();
    }
    if (made != expected && tally.first_other_step == 0) tally.first_other_step = event.step;
  }
}

std::vector<std::string> ForecastCheck::warnings() const {
  constexpr double tolerance = 0.05;  // for a size that varies around the announced one
  std::vector<std::string> found;
  for (size_t stage = 0; stage < stages_.size(); ++stage) {
    const auto& [announced, sent, step] = stages_[stage];
    if (step == 0 && std::abs(sent - announced) <= tolerance * announced) continue;
    found.push_back(concat(
        "the forecast of ", spec_->strategy.stages[stage].name, " is wrong: ",
        step > 0 ? concat("in step ", step, " it made other calls, or in other groups, than it announced")
                 : concat("it sent ", format_bytes(sent), " and announced ", format_bytes(announced)),
        ". This run's times are right, but those of a plan or a dry run are not; mend the stage's forecast"));
  }
  return found;
}

}  // namespace skerry
