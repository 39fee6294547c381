#include "train/train.hpp"

#include <ATen/Parallel.h>

#include <algorithm>

#include "base/slurm.hpp"
#include "base/units.hpp"
#include "folder/earlier_run.hpp"
#include "folder/run_folder.hpp"
#include "launch/micro_batch.hpp"
#include "measure/summary.hpp"
#include "train/description.hpp"
#include "train/trainer.hpp"

namespace skerry {
namespace {

// What an earlier start of this run left.
struct EarlierStart {
  std::string status;
  Rounding rounding;

  static auto fields(auto& self) { return std::tie(self.status, self.rounding); }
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

EarlierStart describe_earlier_start(const RunSpec& spec, const Hardware& hardware, Metrics metrics,
                                    Log& log) {
  require_same_run(spec, resolved_options(spec, hardware), metrics);
  const std::string status = metrics.attributes["status"];
  for (const auto& [name, now] : describe_platform(hardware)) {
    if (status == "finished" || metrics.attributes[name] == now) continue;
    log.warn(concat("the ", name, " was ", metrics.attributes[name], " and is now ", now,
                    ", so the last bits may differ from an unbroken run's"));
  }
  const Config config = parse_saved_ini(metrics.config, metrics_file);
  const auto number = [&](const char* key) { return parse_integer(config.at(key).text).value_or(0); };
  return {status, {number("run.threads"), number("data.micro-batch")}};
}

EarlierStart find_earlier_start(const RunSpec& spec, const Hardware& hardware, TrainMode mode,
                                const World& world, Log& log) {
  return world.from_root([&] {
    auto metrics = run_to_resume(spec.settings.run.out, mode);
    return metrics ? describe_earlier_start(spec, hardware, std::move(*metrics), log) : EarlierStart();
  });
}

// Makes the run's spec and chooses its hardware, and then calls `work` with both.
void with_spec(const Config& config, const World& world,
               const std::function<void(const RunSpec&, const Hardware&)>& work) {
  world.together([&] {
    Options early(config);
    const RunSettings run(early);
    world.set_timeout(run.timeout_s);  // before anything that could hang
    at::set_num_threads(1);            // so that the spec owes nothing to an earlier run of a sweep
    const Hardware hardware = choose_hardware(run, world);
    const RunSpec spec(config, world.size());
    require_launchable(spec, world);
    work(spec, hardware);
  });
}

void require_fit(const RunSpec& spec, const Launch& launch) {
  require_fit(launch.memory, spec.model.layout().size(), launch.hardware.device);
}

void dry_run(const RunSpec& spec, const Hardware& hardware, const World& world, Log& log) {
  const Launch launch = plan_launch(spec, hardware, world, {});
  log.line(opening_summary(spec, launch, world));
  log.line(format_ini(resolved_options(spec, launch).resolved()));
  try {
    require_fit(spec, launch);
  } catch (const InputError& error) {
    log.warn(error.what());  // a dry run is often made on another machine than the real one
  }
}

// Checkpoints would otherwise fail much later, or land on several disks.
void require_shared_folder(const RunSpec& spec, const World& world) {
  world.barrier();
  if (!fs::exists(spec.settings.run.out / ".lock")) {
    throw InputError("run.out ", spec.settings.run.out,
                     " is not there; choose a folder that all hosts share");
  }
}

RunResult run(const RunSpec& spec, const Hardware& hardware, TrainMode mode, const World& world, Log& log) {
  const fs::path& out = spec.settings.run.out;
  std::optional<RunFolder> folder;
  require_inputs_elsewhere(spec);
  if (world.is_root()) folder.emplace(out, log);
  require_shared_folder(spec, world);
  const EarlierStart earlier = find_earlier_start(spec, hardware, mode, world, log);
  if (earlier.status == "finished") {
    if (!fs::exists(out / model_file)) log.warn(concat(out / model_file, " is missing"));
    log.line(concat("The run in ", out.string(), " has already finished. To train again, add --overwrite."));
    return {};
  }
  if (earlier.status == "diverged") {
    throw SharedError(ExitCode::diverged, "the run in ", out.string(),
                      " has already diverged; change its options and add --overwrite");
  }

  const Launch planned = plan_launch(spec, hardware, world, earlier.rounding);
  require_fit(spec, planned);
  world.barrier();
  ModelState initial = spec.model.initial_state();
  const Launch launch = settle_micro_batch(planned, spec, initial, world, earlier.rounding);
  Collectives collectives(world, {spec.settings.run.exact, spec.settings.run.cuda_aware});
  Fleet fleet(spec, launch, std::exchange(initial, {}), collectives);
  const Metrics description = describe_run(spec, launch, world);

  world.barrier();
  log.line(opening_summary(spec, launch, world));
  if (folder && earlier.status.empty()) folder->clear();
  if (folder) folder->write_config(description.config);
  Trainer trainer(spec, launch, fleet, collectives, folder ? &*folder : nullptr, description, log);
  if (!earlier.status.empty() && trainer.step() == 0)
    log.line("The earlier start left no checkpoint to resume from, so this one begins at step 0");
  return trainer.run();
}

}  // namespace

RunResult train(const Config& config, TrainMode mode, const World& world, Log& log) {
  RunResult outcome;
  with_spec(config, world, [&](const RunSpec& spec, const Hardware& hardware) {
    for (const std::string& warning : spec.warnings) log.warn(warning);
    for (const std::string& warning : hardware_warnings(spec, hardware)) log.warn(warning);
    if (mode == TrainMode::dry_run) {
      dry_run(spec, hardware, world, log);
    } else {
      outcome = run(spec, hardware, mode, world, log);
    }
  });
  return outcome;
}

void check_run(const Config& config, TrainMode mode, const World& world) {
  with_spec(config, world, [&](const RunSpec& spec, const Hardware& hardware) {
    require_inputs_elsewhere(spec);
    const std::string status = world.from_root([&]() -> std::string {
      require_no_foreign_files(spec.settings.run.out);
      const auto earlier = run_to_resume(spec.settings.run.out, mode);
      if (earlier) require_same_run(spec, resolved_options(spec, hardware), *earlier);
      return earlier ? earlier->attributes.at("status") : "";
    });
    if (status == "finished" || status == "diverged") return;
    require_fit(spec, plan_launch(spec, hardware, world, {}));
  });
}

}  // namespace skerry
