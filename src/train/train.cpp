#include "train/train.hpp"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>

#include "base/script_event.hpp"
#include "base/strings.hpp"
#include "folder/same_run.hpp"
#include "io/former_defaults.hpp"
#include "measure/summary.hpp"
#include "train/description.hpp"
#include "train/earlier_start.hpp"
#include "train/teamwork.hpp"
#include "train/trainer.hpp"

namespace skerry {
namespace {

// Chooses the hardware and makes the run's spec, and then calls `work` with both.
void with_spec(const Config& config, const World& world,
               const std::function<void(const RunSpec&, const Hardware&)>& work) {
  world.together([&] {
    Options early(config);
    const RunSettings run(early);
    world.set_timeout(run.timeout_s);  // before anything that could hang
    at::set_num_threads(1);            // so that the spec owes nothing to an earlier run of a sweep
    const Hardware hardware = choose_hardware(run, world);
    const RunSpec spec(config, world.size());
    require_effect(spec.idle);
    spec.settings.model.init.require_weights();
    require_launchable(spec, world);
    work(spec, hardware);
  });
}

void require_fit(const Launch& launch) {
  if (!launch.memory.refusal.empty()) throw InputError(launch.memory.refusal);
}

void dry_run(const RunSpec& spec, const Hardware& hardware, const World& world, Log& log) {
  require_inputs_elsewhere(spec);
  const Launch launch = plan_launch(spec, hardware, world, {});
  rehearse_launch(launch, spec);
  world.barrier();
  log.line(opening_summary(spec, launch, world));
  const Options options = resolved_options(spec, launch);
  log.line(format_ini(options.resolved()));
  const auto last_step = spec.settings.run.has_length() ? std::optional(spec.steps) : std::nullopt;
  if (world.is_root())
    ScriptEvent("planned")
        .number("last_step", last_step)
        .texts("options", options.resolved())
        .texts("effects", options.effects())
        .write();
  // A dry run is often made on another machine than the real one.
  if (!launch.memory.refusal.empty()) log.warn(launch.memory.refusal);
}

// Checkpoints would otherwise fail much later, or land on several disks.
void require_shared_folder(const fs::path& out, const World& world) {
  world.barrier();
  if (!fs::exists(out / lock_file))
    throw InputError("run.out ", out, " is not there; choose a folder that all hosts share");
}

void mention_former_defaults(const RunSpec& spec, const std::vector<std::string>& keys, Log& log) {
  std::vector<std::string> kept;
  for (const std::string& key : keys) {
    const Option* option = spec.options().find(key);
    if (option != nullptr && option->effect != Effect::unused && !option->is_at_default())
      kept.push_back(concat(key, " = ", option->value));
  }
  if (!kept.empty()) log.line("An earlier release began this run, so it keeps " + join(kept));
}

RunResult run(const RunSpec& spec, const Hardware& hardware, const StartOptions& start, TrainMode mode,
              const World& world, Log& log) {
  const fs::path& out = spec.settings.run.out;
  require_inputs_elsewhere(spec);
  std::optional<RunFolder> folder;
  if (world.is_root()) folder.emplace(out, log);
  require_shared_folder(out, world);

  const EarlierStart earlier = find_earlier_start(spec, hardware, mode == TrainMode::overwrite, world);
  for (const std::string& warning : earlier.warnings) log.warn(warning);
  if (earlier.status == "finished") {
    if (folder) folder->restore_config();
    log.line(concat("The run in ", out.string(),
                    " has already finished. To go on, raise its length; to train again, add --overwrite."));
    return {.had_finished = true};
  }
  if (earlier.status == "diverged") {
    throw SharedError(ExitCode::diverged, "the run in ", out.string(),
                      " has already diverged; change its options and add --overwrite");
  }

  const Launch planned = plan_launch(spec, hardware, world, earlier.rounding);
  require_fit(planned);
  world.barrier();
  ModelState initial = spec.initial_state();
  const Launch launch = settle_micro_batch(planned, spec, initial, world, earlier.rounding);
  Metrics description = describe_run(spec, launch, world, earlier.id);
  if (!start.former_keys.empty()) description.attributes[former_defaults_attribute] = join(start.former_keys);
  if (!launch.idle_warning.empty()) log.warn(launch.idle_warning);

  return in_teams(spec, launch, initial, world, [&](const World& leaders, Team* team) {
    Collectives collectives(leaders, {spec.settings.run.exact, spec.settings.run.cuda_aware});
    const std::unique_ptr<Fleet> fleet =
        Fleet::make(spec, launch, std::exchange(initial, {}), collectives, team);
    if (spec.branch) spec.branch->carry_into(fleet->states());

    leaders.barrier();  // every rank is ready, so the folder may now be changed
    log.line(opening_summary(spec, launch, world));
    if (folder && earlier.status.empty()) folder->clear();
    if (folder) folder->claim(earlier.id, description.config);
    Trainer trainer(spec, launch, *fleet, collectives, team, folder ? &*folder : nullptr, description, log);
    if (folder && earlier.has_damaged_model) folder->set_model_aside();
    if (!earlier.status.empty() && !trainer.has_checkpoint())
      log.line(concat("The earlier start left no checkpoint to resume from, so this one begins at step ",
                      spec.first_step));
    return trainer.run();
  });
}

}  // namespace

RunResult train(const Config& config, TrainMode mode, const World& world, Log& log) {
  RunResult result;
  const StartOptions start(config, mode == TrainMode::overwrite, world);
  with_spec(start.config, world, [&](const RunSpec& spec, const Hardware& hardware) {
    mention_former_defaults(spec, start.former_keys, log);
    if (const std::string unused = idle_notice(spec.idle); !unused.empty()) log.warn(unused);
    for (const std::string& warning : spec.warnings) log.warn(warning);
    for (const std::string& warning : hardware_warnings(spec, hardware)) log.warn(warning);
    if (mode == TrainMode::dry_run) {
      dry_run(spec, hardware, world, log);
    } else {
      result = run(spec, hardware, start, mode, world, log);
    }
  });
  return result;
}

std::vector<IdleOption> idle_options(const Config& config, const World& world) {
  std::vector<IdleOption> idle;
  const StartOptions start(config, /*overwrites=*/false, world);
  with_spec(start.config, world,
            [&](const RunSpec& spec, const Hardware& /*hardware*/) { idle = spec.idle; });
  for (IdleOption& option : idle) option.is_excused = option.is_excused || !start.former_keys.empty();
  return idle;
}

RunOutline outline_run(const Config& config, const World& world) {
  RunOutline outline;
  const StartOptions start(config, /*overwrites=*/false, world);
  with_spec(start.config, world, [&](const RunSpec& spec, const Hardware& hardware) {
    const Launch launch = plan_launch(spec, hardware, world, {});
    rehearse_launch(launch, spec);
    const MemoryEstimate& memory = launch.memory;
    outline = {.nodes = spec.nodes,
               .parameters = spec.model.layout().size(),
               .has_length = spec.settings.run.has_length(),
               .memory_bytes = memory.total_bytes(),
               .warnings = spec.warnings};
    std::ranges::copy(hardware_warnings(spec, hardware), std::back_inserter(outline.warnings));
    if (!memory.refusal.empty()) outline.warnings.push_back(memory.refusal);
    if (!outline.has_length) return;
    const RunForecast forecast = spec.protocol->forecast({spec.network, spec.first_step, spec.steps});
    outline.steps = spec.steps - spec.first_step;
    outline.tokens = std::llround(forecast.tokens);
    outline.simulated_s = forecast.seconds;
    if (!forecast.left_out.empty())
      outline.warnings.push_back("its simulated time leaves out " + join(forecast.left_out, " and "));
  });
  return outline;
}

void check_run(const Config& config, TrainMode mode, const World& world) {
  const StartOptions start(config, mode == TrainMode::overwrite, world);
  with_spec(start.config, world, [&](const RunSpec& spec, const Hardware& hardware) {
    require_inputs_elsewhere(spec);
    world.from_root([&] { require_no_foreign_files(spec.settings.run.out); });
    const EarlierStart earlier = find_earlier_start(spec, hardware, mode == TrainMode::overwrite, world);
    if (earlier.status == "finished" || earlier.status == "diverged") return;
    const Launch launch = plan_launch(spec, hardware, world, {});
    require_fit(launch);
    rehearse_launch(launch, spec);
  });
}

}  // namespace skerry
