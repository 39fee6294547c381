#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/options.hpp"
#include "base/strings.hpp"
#include "data/batch_source.hpp"
#include "models/model_file.hpp"
#include "network/failure_settings.hpp"
#include "network/network.hpp"
#include "network/population.hpp"
#include "spec/cohort_settings.hpp"
#include "spec/cut_settings.hpp"
#include "spec/schedule.hpp"
#include "spec/trunk.hpp"

namespace skerry {

// The engine's own options, by section. Constructing a struct reads and checks them, in the order of its
// members. A member's initialiser is all that an option needs: it gives the name, the default, the help and
// the effect.

/// A number of steps or a time. The other one is 0, and both are 0 for never.
struct Interval {
  int64_t steps = 0;
  double seconds = 0;

  bool ends_at(int64_t step) const { return steps > 0 && step % steps == 0; }
  bool ends_within(int64_t first, int64_t last) const {
    return steps > 0 && last / steps > (first - 1) / steps;
  }
};

Interval read_interval(const Section& section, const std::string& name, const std::string& fallback,
                       const std::string& help);
/// A list of numbers from `least` on. `form` says in an error what they are.
std::vector<int64_t> read_integers(const Section& section, const std::string& name, const std::string& help,
                                   const std::string& form, int64_t least);
std::vector<std::string> device_names();

/// The folder that run.out names.
std::filesystem::path read_out(Options& options);

struct RunSettings {
  explicit RunSettings(Options& options);

  bool has_length() const { return steps || has_budget() || rounds; }
  bool has_budget() const { return epochs || tokens || tokens_per_weight; }

  Section section;
  Section launch = section.with_effect(Effect::launch);
  std::filesystem::path out;
  std::optional<int64_t> steps =
      section.integer_or("steps", "none", "ends the run after this many updates", Range::between(1, 1e15));
  std::optional<double> epochs = section.real_or(
      "epochs", "none", "ends the run after this many passes over the data, by all nodes together",
      Range::positive());
  std::optional<int64_t> tokens = section.integer_or(
      "tokens", "none", "ends the run after this many tokens, over all nodes", Range::at_least(1));
  std::optional<double> tokens_per_weight = section.real_or(
      "tokens-per-weight", "none", "ends the run after this many tokens for each weight that it trains",
      Range::positive());
  std::optional<int64_t> rounds =
      section.integer_or("rounds", "none", "ends the run after this many rounds of a federated strategy",
                         Range::between(1, 1e9));
  std::optional<double> stop_at_loss =
      section.real_or("stop-at-loss", "none",
                      "ends the run at the first evaluation whose averaged model has at most this loss");
  double stop_at_time_s = section.seconds(
      "stop-at-time", "0", "ends the run with the step that reaches this simulated time; 0 is never");
  int64_t seed = section.integer("seed", 42, "decides all randomness", Range::at_least(0));
  std::optional<int64_t> nodes = section.integer_or(
      "nodes", "auto", "replicas of the model; auto is one per rank", Range::between(1, 65536));
  std::string device =
      section.choice("device", "auto", device_names(), "where to train; auto takes GPUs if there are any");
  std::vector<int64_t> devices =
      read_integers(launch, "devices", "GPU numbers that a host's ranks take in turn; all by default",
                    "GPU numbers, such as 0,1", 0);
  std::optional<int64_t> threads =
      section.with_effect(Effect::rounding)
          .integer_or("threads", "auto",
                      "CPU threads per rank; auto shares out the cores, and is 1 with exact sums",
                      Range::between(1, 4096));
  std::string precision = section.choice("precision", "fp32", {"fp32", "tf32", "bf16"},
                                         "the precision of the model's arithmetic; weights stay fp32");
  bool fused = section.choice("kernels", "fused", {"fused", "plain"},
                              "fused is Skerry's own, for a CPU; plain is ATen's, used elsewhere") == "fused";
  bool exact =
      section.choice("reduce", "native", {"native", "exact"},
                     "exact gives the same bits on any rank count, for twice the real traffic") == "exact";
  bool deterministic = section.flag("deterministic", true, "use only GPU algorithms that repeat their bits");
  bool has_twin_generators =
      section.flag("twin-generators", false,
                   "seed Python's random and numpy.random alike, so that they draw the same numbers");
  bool cuda_aware = launch.flag("cuda-aware", false, "hand GPU memory to MPI directly, not through the host");
  std::optional<int64_t> stop_after =
      launch.integer_or("stop-after", "none", "checkpoint and stop after this step", Range::between(1, 1e15));
  double timeout_s =
      launch.seconds("timeout", "30min", "how long a rank waits for a stalled one; 0 is for ever");
  Interval meet_every =
      read_interval(launch, "meet-every", "500ms",
                    "steps, or a time, between the meetings at which ranks collect their losses");
  double history_bytes =
      1e6 * launch.real("history-mb", 8,
                        "megabytes of metrics that stay in memory before they move to history/",
                        Range::positive());
};

/// The options that are needed before any other can be read or reported.
struct StartupSettings {
  explicit StartupSettings(Options& options) : section(options.section("run")) {}

  Section section;
  std::vector<std::filesystem::path> plugins =
      section.input_paths("plugin", "shared libraries or Python files that add stages, codecs and more");
  std::string progress =
      section.with_effect(Effect::launch)
          .choice("progress", "auto", {"auto", "bar", "lines"}, "auto is a bar on a terminal");
};

struct ModelSettings {
  ModelSettings(Options& options, const std::optional<Trunk>& trunk);

  Section section;
  ModelFile init;
  std::string kind;
  std::optional<double> example_flops = section.real_or(
      "example-flops", "auto",
      "FLOPs of the forward and backward pass on one example, for the simulated clock", Range::positive());
};

struct EvalSettings {
  explicit EvalSettings(Options& options) : section(options.section("eval").with_effect(Effect::measuring)) {}

  Section section;
  Interval every{section.integer("every", 100, "steps between evaluations; 0 leaves the first and the last",
                                 Range::at_least(0))};
  std::optional<int64_t> examples =
      section.with_defaults({{"examples", "64"}})
          .integer_or("examples", "all", "validation examples; 0 is off", Range::at_least(0));
  Interval correlation_every{
      section.sibling("correlation")
          .with_effect(Effect::measuring)
          .integer("every", 100, "steps between correlation points; 0 is off", Range::at_least(0))};
  bool keeps_matrices =
      section.sibling("correlation")
          .with_effect(Effect::measuring)
          .flag("matrices", true, "store the correlation of each pair of nodes, and not only its mean");
};

struct CheckpointSettings {
  explicit CheckpointSettings(Options& options)
      : section(options.section("checkpoint").with_effect(Effect::launch)) {
    section.used_only_if({"overhead"}, {!is_off() || overhead == 0, "checkpoint.every", "is above 0"});
  }

  bool is_off() const { return every.steps == 0 && every.seconds == 0; }
  bool is_kept_at(int64_t step) const { return std::ranges::find(at, step) != at.end(); }
  bool is_due_at(int64_t step) const { return every.ends_at(step) || is_kept_at(step); }

  Section section;
  Interval every = read_interval(
      section, "every", "10min",
      "steps, or a time with its unit, between regular checkpoints; 0 turns off these and the interim ones");
  double overhead = section.real(
      "overhead", 0.01,
      "the share of the time for interim checkpoints, which come between the regular ones; 0 is off",
      Range::below_one());
  int64_t keep = section.integer("keep", 2, "regular checkpoints to keep", Range::at_least(1));
  bool keeps_final =
      section.flag("final", true, "keep a checkpoint of the last step, to extend the run or branch from it");
  std::vector<int64_t> at = read_integers(section, "at", "steps whose checkpoints are kept, for branching",
                                          "steps, such as 100,500", 1);
  double margin_s =
      section.seconds("margin", "2min", "checkpoint and stop this long before Slurm's end time");
};

struct PlanSettings {
  explicit PlanSettings(Options& options) : section(options.section("plan").with_effect(Effect::unused)) {}

  Section section;
  std::optional<double> utilisation =
      section.real_or("utilisation", "none",
                      "has skerry plan give the bandwidth at which this share of the time is computing",
                      {.low = 0, .high = 1, .excludes_low = true, .excludes_high = true});
  bool shows_all = [this] {
    // It is left out of a run's config unless it is given.
    section.text("rows", "", "all has skerry plan also list the strategies that do not train one model");
    const std::string rows = section.respell("rows", keyword);
    if (!rows.empty() && rows != "all")
      section.refuse("rows", "must be all, or be left out; got '" + rows + "'");
    return rows == "all";
  }();
  std::string ladder = section.text("ladder", "",
                                    "a folder of runs of several sizes, or a CSV of their losses, from which "
                                    "skerry plan predicts the loss");
};

struct Settings {
  explicit Settings(Options& options);

  RunSettings run;
  StartupSettings startup;
  std::optional<Trunk> trunk;
  ModelSettings model;
  DataSettings data;
  std::vector<std::string> stage_names;  ///< of stages and optimizers
  std::optional<CohortSettings> cohort;
  std::optional<ClientSettings> clients;  ///< if there are cohorts, or any of them is set
  double lr;
  ScheduleSettings schedule;
  EvalSettings eval;
  CheckpointSettings checkpoint;
  NetworkSettings network;
  CutSettings cuts;
  FailureSettings failures;
  PlanSettings plan;
};

struct SampleSettings {
  explicit SampleSettings(Options& options) : section(options.section("sample")) {}

  Section section;
  int64_t length = section.integer("length", 300, "tokens to write", Range::at_least(0));
  double temperature = section.real(
      "temperature", 0.8, "divides the logits; 0 always takes the likeliest token", Range::at_least(0));
  int64_t top_k = section.integer("top-k", 0, "draw from this many of the likeliest tokens; 0 is all",
                                  Range::at_least(0));
  int64_t seed = section.integer("seed", 0, "decides the draws", Range::at_least(0));
  std::string tokenizer =
      section.text("tokenizer", "", "a Hugging Face tokenizer or its file, where the run's data named none");
};

/// The randomness that run.seed gives for one purpose.
inline Key run_key(int64_t seed, std::string_view purpose) { return Key(seed).fold(purpose); }

}  // namespace skerry
