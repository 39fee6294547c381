#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/options.hpp"
#include "data/batch_source.hpp"
#include "network/membership.hpp"
#include "network/network.hpp"

namespace skerry {

// The engine's own options, by section. Constructing one reads and checks them.

/// The folder that run.out names.
std::filesystem::path read_out(Options& options);

/// A number of steps or a time. The other one is 0, and both are 0 for never.
struct Interval {
  int64_t steps = 0;
  double seconds = 0;
};

struct RunSettings {
  explicit RunSettings(Options& options);

  Section section;
  std::filesystem::path out;
  std::optional<int64_t> steps;
  std::optional<double> epochs;
  std::optional<int64_t> tokens;
  int64_t seed;
  std::optional<int64_t> nodes;
  std::string device;
  std::vector<int64_t> devices;
  std::optional<int64_t> threads;
  std::string precision;
  bool fused;
  bool exact;
  bool deterministic;
  bool cuda_aware;
  std::optional<int64_t> stop_after;
  double timeout_s;
  Interval meet_every;
};

/// The options that are needed before any other can be read or reported.
struct LaunchSettings {
  explicit LaunchSettings(Options& options);

  std::filesystem::path plugin;
  std::string progress;
};

struct ScheduleSettings {
  explicit ScheduleSettings(Options& options);

  /// The learning rate of update `step`, from 1, in a run of `steps`.
  double lr_at(int64_t step, int64_t steps) const;

  double lr;
  bool cosine;
  int64_t warmup;
  double floor;
};

struct EvalSettings {
  explicit EvalSettings(Options& options);

  int64_t every;
  std::optional<int64_t> examples;  ///< nothing for all
  int64_t correlation_every;
};

struct CheckpointSettings {
  explicit CheckpointSettings(Options& options);

  Interval every;
  int64_t keep;
  double margin_s;
};

struct Settings {
  explicit Settings(Options& options);

  RunSettings run;
  LaunchSettings launch;
  std::string model_kind;
  std::filesystem::path model_init;
  DataSettings data;
  std::vector<std::string> stage_names;  ///< of stages and optimizers
  ScheduleSettings schedule;
  EvalSettings eval;
  CheckpointSettings checkpoint;
  NetworkSettings network;
  FailureSettings failures;
};

/// The options under [sample].
struct SampleSettings {
  explicit SampleSettings(Options& options);

  int64_t length;
  double temperature;
  int64_t top_k;
  int64_t seed;
  std::string tokenizer;
};

/// The randomness that run.seed gives for one purpose.
inline Key run_key(int64_t seed, std::string_view purpose) { return Key(seed).fold(purpose); }

/// Whether an option may change from one start of a run to the next.
bool changes_no_result(const std::string& key);

}  // namespace skerry
