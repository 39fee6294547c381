#include "commands/conformance.hpp"

#include <algorithm>

#include "commands/scratch_runs.hpp"
#include "network/transfer.hpp"
#include "plan/run_spec.hpp"

namespace skerry {
namespace {

Config complete(const Config& given, const fs::path& text) {
  Values defaults{{"run.steps", "12"}, {"run.nodes", "4"},        {"network.jitter", "0.1"},
                  {"data.batch", "5"}, {"data.micro-batch", "3"}, {"eval.examples", "5"},
                  {"eval.every", "5"}, {"correlation.every", "4"}};
  if (!given.contains("data.train") && !given.contains("data.factory") && !given.contains("data.kind")) {
    defaults.insert({{"data.train", text.string()}, {"model.context", "8"}});
  }
  if (!given.contains("run.nodes") && !given.contains("failures.rate"))
    defaults["failures.script"] = "1:3-5, 0:7-8, 3:8-9";
  if (!given.contains("model.kind") && !given.contains("model.factory") && !given.contains("model.preset")) {
    defaults.insert(
        {{"model.layers", "2"}, {"model.heads", "2"}, {"model.width", "16"}, {"model.dropout", "0.1"}});
  }
  Config config = with({}, defaults);
  for (auto& [key, setting] : config) setting.layer = -1;
  for (const auto& [key, setting] : given) config[key] = setting;
  return with(config, {{"run.reduce", "exact"}, {"checkpoint.every", "0"}, {"run.stop-after", "none"}});
}

// Every run here is planned one step longer than it goes, so that it ends in a checkpoint of its whole state.
class Driver {
 public:
  Driver(const Config& config, const ScratchRuns& runs, const World& world, Log& log)
      : runs_(&runs), world_(&world), log_(&log) {
    const RunSpec spec(config, world.size());
    steps_ = spec.steps;
    config_ =
        with(config, {{"run.steps", concat(steps_ + 1)}, {"run.epochs", "none"}, {"run.tokens", "none"}});
    for (const std::string& warning : spec.warnings) log.warn(warning);
  }

  bool check_all() {
    const int ranks = world_->size();
    run("reference", 1, steps_);
    warn_if_silent();
    for (int count = 2; count <= ranks; ++count) {
      run(concat("ranks-", count), count, steps_);
      compare(concat("ranks-", count), concat("the same bits on ", count, " ranks as on 1"));
    }
    for (int64_t step = 1; step <= steps_; ++step) run("resumed", static_cast<int>(step % ranks + 1), step);
    compare("resumed", "the same bits when stopped and resumed after every step");
    run("measured", ranks, steps_,
        {{"eval.every", "1"}, {"correlation.every", "1"}, {"checkpoint.every", "1"}});
    compare("measured", "the same bits when evaluated and saved after every step", /*measurements=*/false);
    if (ranks == 1) log_->line("To check other rank counts too, start this with mpirun -np 4.");
    return all_held_;
  }

 private:
  void run(const std::string& name, int ranks, int64_t stop_after, Values changes = {}) const {
    changes["run.stop-after"] = concat(stop_after);
    runs_->train(name, with(config_, changes), ranks);
  }

  void warn_if_silent() const {
    if (!world_->is_root()) return;
    const Metrics metrics = runs_->metrics("reference");
    const auto is_fetch = [](double pattern) { return pattern == static_cast<int>(Pattern::fetch); };
    if (std::ranges::all_of(metrics.values("trace/pattern"), is_fetch)) {
      log_->warn(concat("no node communicated in these ", steps_,
                        " steps; shorten the strategy's period, or raise run.steps"));
    }
  }

  void compare(const std::string& name, const std::string& claim, bool measurements = true) {
    const std::string difference =
        world_->from_root([&] { return runs_->first_difference("reference", name, measurements); });
    all_held_ = all_held_ && difference.empty();
    log_->line(difference.empty() ? "ok      " + claim
                                  : concat("FAILED  ", claim, ": ", difference, " differs"));
  }

  const ScratchRuns* runs_;
  const World* world_;
  Log* log_;
  Config config_;
  int64_t steps_ = 0;
  bool all_held_ = true;
};

}  // namespace

bool check_conformance(const Config& config, const World& world, Log& log) {
  const ScratchRuns runs(world);
  bool all_held = false;
  world.together([&] { all_held = Driver(complete(config, runs.text()), runs, world, log).check_all(); });
  return all_held;
}

}  // namespace skerry
