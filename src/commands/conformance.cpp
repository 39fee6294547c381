#include "commands/conformance.hpp"

#include <algorithm>

#include "commands/scratch_runs.hpp"
#include "spec/run_spec.hpp"

namespace skerry {
namespace {

// A check is made longer, up to this many steps, until every stage has synced twice.
constexpr int64_t longest_check = 250;

// The stage that draws cohorts of clients, or "".
std::string cohort_stage(const Config& given) {
  Options options(given);
  const std::optional<CohortSettings> cohort = CohortSettings::read(options, read_stage_names(options));
  return cohort ? cohort->stage : "";
}

Config complete(const Config& given, const fs::path& text) {
  Values defaults{{"run.steps", "12"}, {"run.nodes", "4"},        {"network.jitter", "0.1"},
                  {"data.batch", "5"}, {"data.micro-batch", "3"}, {"eval.examples", "5"},
                  {"eval.every", "5"}, {"correlation.every", "4"}};
  const std::string cohorts = cohort_stage(given);
  if (given.contains("model.factory"))
    defaults.erase("data.micro-batch");  // its loss may not be one that splits
  if (!given.contains("data.train") && !given.contains("data.factory") && !given.contains("data.kind")) {
    defaults.insert({{"data.train", text.string()}, {"model.context", "8"}});
    if (!cohorts.empty() && !given.contains("run.nodes")) defaults["clients.count"] = "7";
  }
  if (!cohorts.empty()) {
    defaults.insert({{"clients.dropout", "0.2"}, {cohorts + ".every", "3"}});
  } else if (!given.contains("run.nodes") && !given.contains("failures.rate") &&
             !given.contains("failures.trace") && !given.contains("clients.count")) {
    defaults["failures.script"] = "1:3-5, 0:7-8, 3:8-9";
  }
  if (!given.contains("model.kind") && !given.contains("model.factory") && !given.contains("model.preset")) {
    defaults.insert(
        {{"model.layers", "2"}, {"model.heads", "2"}, {"model.width", "16"}, {"model.dropout", "0.1"}});
  }
  if (given.contains("pipeline.stages")) {
    defaults.erase("data.micro-batch");
    defaults["data.batch"] = concat(2 * parse_integer(text_in(given, "pipeline.micro-batches")).value_or(3));
    if (defaults.contains("model.layers"))
      defaults["model.layers"] =
          concat(std::max<int64_t>(2, parse_integer(given.at("pipeline.stages").text).value_or(2)));
  }
  Config config = with({}, defaults);
  for (auto& [key, setting] : config) setting.layer = -1;
  for (const auto& [key, setting] : given) config[key] = setting;
  return with(config, {{"run.reduce", "exact"},
                       {"checkpoint.every", "0"},
                       {"checkpoint.overhead", "0"},
                       {"run.stop-after", "none"}});
}

// Every run here is planned one step longer than it goes, so that it ends in a checkpoint of its whole state.
class Driver {
 public:
  Driver(const Config& config, bool is_length_open, const ScratchRuns& runs, const World& world, Log& log)
      : runs_(&runs), world_(&world), log_(&log) {
    const RunSpec spec(config, world.size());
    stages_ = spec.strategy.stages;
    set_length(config, spec.steps);
    if (spec.traits.has_rounds_under_way) {
      shorten_rounds(spec.strategy.server->stage, is_length_open);
    } else if (spec.nodes > 1 && !spec.traits.has_server) {
      reach_the_syncs(is_length_open);
    }
    const RunSpec lengthened(config_, world.size());
    for (const std::string& warning : lengthened.warnings) log.warn(warning);
  }

  bool check_all() {
    const int ranks = world_->size();
    run("reference", 1, steps_);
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

  void set_length(const Config& config, int64_t steps) {
    steps_ = steps;
    config_ = with(config, {{"run.steps", concat(steps + 1)},
                            {"run.epochs", "none"},
                            {"run.tokens", "none"},
                            {"run.tokens-per-weight", "none"},
                            {"run.rounds", "none"}});
  }

  // A server's rule needs many arrivals, and some stale ones, to show its faults.
  void shorten_rounds(const std::string& stage, bool is_length_open) {
    const std::string key = stage + ".every";
    if (!config_.contains(key)) config_ = with(config_, {{key, "2"}});
    if (is_length_open)
      set_length(config_, std::clamp(6 * RunSpec(config_, world_->size()).traits.shortest_round, int64_t{24},
                                     longest_check));
  }

  // The steps of each stage's first syncs, as far as it has any. For a stage that announces none, a run
  // tells.
  std::vector<std::vector<int64_t>> first_syncs(int64_t probed_steps) const {
    std::vector<std::vector<int64_t>> steps(stages_.size());
    const auto is_unknown = [](const StageSpec& stage) { return stage.syncs.empty() && !stage.is_silent(); };
    if (std::ranges::any_of(stages_, is_unknown)) {
      const std::string name = concat("probe-", probed_steps);
      run(name, 1, probed_steps, {{"run.steps", concat(probed_steps + 1)}});
      steps = world_->from_root([&] {
        const Metrics metrics = runs_->metrics(name);
        for (size_t row = 0; row < metrics.values("trace/step").size(); ++row) {
          const auto stage = static_cast<size_t>(metrics.values("trace/stage")[row]);
          const auto step = static_cast<int64_t>(metrics.values("trace/step")[row]);
          if (stage < steps.size() && steps[stage].size() < 2 &&
              (steps[stage].empty() || steps[stage][0] < step))
            steps[stage].push_back(step);
        }
        return steps;
      });
    }
    for (size_t i = 0; i < stages_.size(); ++i) {
      if (stages_[i].syncs.empty()) continue;
      steps[i] = {stages_[i].next_sync(0)};
      if (const int64_t second = stages_[i].next_sync(steps[i][0]); second < longest_check)
        steps[i].push_back(second);
      // A stage's other syncs may be far rarer, or begin later.
      for (const Forecast& sync : stages_[i].syncs) {
        const int64_t first = sync.at.next_after(0);
        if (first <= sync.last_step && first > steps[i].back() && first < longest_check)
          steps[i].push_back(first);
      }
    }
    return steps;
  }

  // State that a stage keeps from one sync to the next goes wrong only at the second.
  void reach_the_syncs(bool is_length_open) {
    auto syncs = first_syncs(steps_);
    for (size_t i = 0; i < stages_.size(); ++i) {
      if (syncs[i].size() >= 2 || !stages_[i].syncs.empty() || stages_[i].is_silent() ||
          steps_ >= longest_check)
        continue;
      syncs = first_syncs(longest_check);
      break;
    }
    for (const std::vector<int64_t>& steps : syncs) {
      if (is_length_open && !steps.empty() && steps.back() >= steps_ && steps.back() < longest_check)
        set_length(config_, steps.back() + 1);
    }
    if (std::ranges::all_of(stages_, &StageSpec::is_silent))
      log_->warn("no node communicated, since no stage syncs");
    for (size_t i = 0; i < stages_.size(); ++i) {
      const std::string& name = stages_[i].name;
      if (syncs[i].empty()) {
        if (!stages_[i].is_silent())
          log_->warn(concat(name, " made no sync in ", std::max(steps_, longest_check),
                            " steps, so none is checked"));
      } else if (syncs[i].front() > steps_) {
        all_held_ = false;
        log_->line(concat("FAILED  ", name, " first syncs at step ", syncs[i].front(), ", after the ", steps_,
                          " steps that are checked; shorten its period, or raise run.steps"));
      } else if (syncs[i].back() > steps_) {
        const char* lack = syncs[i].size() > 2 ? " does not make each of its syncs" : " syncs only once";
        log_->warn(
            concat(name, lack, " in these ", steps_, " steps; raise run.steps to ", syncs[i].back() + 1));
      }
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
  std::vector<StageSpec> stages_;
  int64_t steps_ = 0;
  bool all_held_ = true;
};

}  // namespace

bool check_conformance(const Config& config, const World& world, Log& log) {
  const ScratchRuns runs(world);
  const bool is_length_open = !config.contains("run.steps") && !config.contains("run.epochs") &&
                              !config.contains("run.tokens") && !config.contains("run.tokens-per-weight") &&
                              !config.contains("run.rounds");
  bool all_held = false;
  world.together([&] {
    all_held = Driver(complete(config, runs.text()), is_length_open, runs, world, log).check_all();
  });
  return all_held;
}

}  // namespace skerry
