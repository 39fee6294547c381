#include "train/teamwork.hpp"

#include "base/stopwatch.hpp"
#include "engine/team_pass.hpp"
#include "folder/input_watch.hpp"
#include "measure/evaluation.hpp"
#include "train/stop_request.hpp"

namespace skerry {
namespace {

// A rank that hosts no node.
class Helper {
 public:
  Helper(Team& team, int node, const RunSpec& spec, const Launch& launch, const ModelState& initial,
         const World& world)
      : team_(&team),
        runner_(runner_for(spec, launch.hardware.device)),
        replica_(spec.model.layouts(), initial, runner_.device()),
        input_watch_(spec.inputs),
        passes_(team, node, spec, runner_, replica_, launch.micro_batch),
        evaluator_(spec, runner_, launch.micro_batch.size, world, &team) {}

  void serve(const StopRequest& stop_request) {
    Log silent(Log::Style::silent);
    const auto require_sound = [&] { input_watch_.check_if_due(silent); };
    for (Team::Order order; (order = team_->await()).task != Team::Task::dismissal;) {
      if (order.task == Team::Task::pass) {
        passes_.help(unpack<PassOrder>(order.details), require_sound);
        continue;
      }
      const Stopwatch stopwatch;
      evaluator_.help(order.details, replica_.state(), [&] {
        require_sound();
        return stopwatch.seconds() > 1 && !stop_request.reason(0).empty();
      });
    }
  }

 private:
  Team* team_;
  ModelRunner runner_;
  Replica replica_;
  InputWatch input_watch_;
  PassHelper passes_;
  Evaluator evaluator_;
};

RunResult lead_and_dismiss(const Leading& lead, const World& leaders, Team& team) {
  const StopSource helpers([&] { return team.stop_reason(); });
  RunResult result;
  try {
    leaders.together([&] { result = lead(leaders, team.size() > 1 ? &team : nullptr); });
  } catch (const SharedError&) {
    team.summon({});
    throw;
  }
  team.summon({});
  return result;
}

}  // namespace

RunResult in_teams(const RunSpec& spec, const Launch& launch, ModelState& initial, const World& world,
                   const Leading& lead) {
  if (!launch.teams.has_helpers()) return lead(world, nullptr);
  const int node = launch.teams.team_of(world.rank());
  const std::unique_ptr<World> members = world.split(node);
  const StopRequest stop_request(spec.settings.checkpoint.margin_s);
  Team team(*members, {.device_aware = spec.settings.run.cuda_aware},
            [&] { return members->is_root() ? "" : stop_request.reason(0); });
  std::optional<Helper> helper;
  if (!members->is_root()) helper.emplace(team, node, spec, launch, std::exchange(initial, {}), world);
  const auto work = [&](const World& part) {
    if (!helper) return lead_and_dismiss(lead, part, team);
    world.set_timeout(0);  // its leader may be waiting for other nodes, and watches those itself
    helper->serve(stop_request);
    return RunResult();
  };
  return world.in_parts(helper ? 1 : 0, work).front();
}

}  // namespace skerry
