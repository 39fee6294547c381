#include "train/train.hpp"

#include <torch/version.h>

#include <algorithm>

#include "base/slurm.hpp"
#include "base/units.hpp"
#include "engine/micro_batch.hpp"
#include "folder/earlier_run.hpp"
#include "folder/run_folder.hpp"
#include "measure/summary.hpp"
#include "skerry/version.hpp"
#include "train/trainer.hpp"

namespace skerry {
namespace {

// What an earlier start of this run left. The two numbers change the bits, so they are kept.
struct EarlierStart {
  std::string status;
  int64_t threads = 0;
  int64_t micro_batch = 0;

  static auto fields(auto& self) { return std::tie(self.status, self.threads, self.micro_batch); }
};

// A requeued job has the same command line, and must not overwrite what it has done itself.
std::optional<Metrics> run_to_resume(const fs::path& folder, TrainMode mode) {
  if (mode == TrainMode::resume) return earlier_run(folder);
  if (!is_requeued()) return std::nullopt;
  try {
    auto metrics = earlier_run(folder);
    return metrics && metrics->attributes["slurm_job"] == slurm_job() ? metrics : std::nullopt;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

EarlierStart describe_earlier_start(const Plan& plan, Metrics metrics, Log& log) {
  require_same_run(plan, metrics);
  const std::string status = metrics.attributes["status"];
  const std::map<std::string, std::string> platform{{"processor", plan.hardware.processor},
                                                    {"skerry_version", version},
                                                    {"libtorch_version", TORCH_VERSION}};
  for (const auto& [name, now] : platform) {
    if (status == "finished" || metrics.attributes[name] == now) continue;
    log.warn(concat("the ", name, " was ", metrics.attributes[name], " and is now ", now,
                    ", so the last bits may differ from an unbroken run's"));
  }
  const Config config = parse_ini(metrics.config, metrics_file);
  const auto number = [&](const char* key) { return parse_integer(config.at(key).text).value_or(0); };
  return {status, number("run.threads"), number("data.micro-batch")};
}

EarlierStart find_earlier_start(const Plan& plan, TrainMode mode, const World& world, Log& log) {
  return world.from_root([&] {
    auto metrics = run_to_resume(plan.settings.run.out, mode);
    return metrics ? describe_earlier_start(plan, std::move(*metrics), log) : EarlierStart();
  });
}

void start_hardware(const Plan& plan, int64_t earlier_threads, const World& world) {
  const RunSettings& run = plan.settings.run;
  // Sums change with the thread count, and the spare threads with the rank count.
  const int64_t automatic = earlier_threads > 0 ? earlier_threads
                            : run.exact         ? 1
                                                : plan.hardware.spare_threads;
  activate(plan.hardware, run, run.section.resolve("threads", run.threads.value_or(automatic)), world);
}

void dry_run(const Plan& plan, const World& world, Log& log) {
  start_hardware(plan, 0, world);
  const MemoryEstimate memory = estimate_memory(plan, world);
  const auto options = plan.options.resolved();
  log.line(opening_summary(plan, world, memory, options.at("data.micro-batch")));
  log.line(format_ini(options));
  try {
    require_fit(memory, plan);
  } catch (const InputError& error) {
    log.warn(error.what());  // a dry run is often made on another machine than the real one
  }
}

// Checkpoints would otherwise fail much later, or land on several disks.
void require_shared_folder(const Plan& plan, const World& world) {
  world.barrier();
  if (!fs::exists(plan.settings.run.out / ".lock")) {
    throw InputError("run.out ", plan.settings.run.out,
                     " is not there; choose a folder that all hosts share");
  }
}

ExitCode run(Plan& plan, TrainMode mode, const World& world, Log& log) {
  const fs::path& out = plan.settings.run.out;
  std::optional<RunFolder> folder;
  require_inputs_elsewhere(plan);
  if (world.is_root()) folder.emplace(out, log);
  require_shared_folder(plan, world);
  const EarlierStart earlier = find_earlier_start(plan, mode, world, log);
  if (earlier.status == "finished") {
    if (!fs::exists(out / model_file)) log.warn(concat(out / model_file, " is missing"));
    log.line(concat("The run in ", out.string(), " has already finished. To train again, add --overwrite."));
    return ExitCode::finished;
  }
  if (earlier.status == "diverged") {
    throw SharedError(ExitCode::diverged, "the run in ", out.string(),
                      " has already diverged; change its options and add --overwrite");
  }

  start_hardware(plan, earlier.threads, world);
  const MemoryEstimate memory = estimate_memory(plan, world);
  require_fit(memory, plan);
  world.barrier();
  Fleet fleet(plan, world);
  const MicroBatch micro = choose_micro_batch(plan, world, fleet, memory, earlier.micro_batch);
  const int64_t micro_batch =
      std::min(plan.settings.data.section.resolve("micro-batch", micro.size), plan.batches.batch());
  Recorder recorder(plan, world);

  world.barrier();
  log.line(opening_summary(plan, world, memory, concat(micro_batch, " (", micro.origin, ")")));
  if (folder && earlier.status.empty()) folder->clear();
  if (folder) folder->write_config(recorder.metrics().config);
  Trainer trainer(plan, world, fleet, recorder, log, micro_batch);
  if (!earlier.status.empty() && trainer.step() == 0)
    log.line("The earlier start left no checkpoint to resume from, so this one begins at step 0");
  return trainer.run();
}

}  // namespace

ExitCode train(const Config& config, TrainMode mode, const World& world, Log& log) {
  ExitCode outcome = ExitCode::finished;
  world.together([&] {
    Plan plan(config, world);

    world.barrier();
    for (const std::string& warning : plan.warnings) log.warn(warning);
    if (mode == TrainMode::dry_run) {
      dry_run(plan, world, log);
    } else {
      outcome = run(plan, mode, world, log);
    }
  });
  return outcome;
}

void check_run(const Config& config, TrainMode mode, const World& world) {
  world.together([&] {
    const Plan plan(config, world);
    require_inputs_elsewhere(plan);
    const std::string status = world.from_root([&]() -> std::string {
      require_no_foreign_files(plan.settings.run.out);
      const auto earlier = run_to_resume(plan.settings.run.out, mode);
      if (earlier) require_same_run(plan, *earlier);
      return earlier ? earlier->attributes.at("status") : "";
    });
    if (status == "finished" || status == "diverged") return;
    start_hardware(plan, 0, world);
    require_fit(estimate_memory(plan, world), plan);
  });
}

}  // namespace skerry
