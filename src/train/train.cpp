#include "train/train.hpp"

#include <ATen/Parallel.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/script_event.hpp"
#include "base/strings.hpp"
#include "folder/same_run.hpp"
#include "io/former_defaults.hpp"
#include "measure/summary.hpp"
#include "train/description.hpp"
#include "train/earlier_start.hpp"
#include "train/teamwork.hpp"
#include "train/trainer.hpp"
#include "train/twin.hpp"

namespace skerry {
namespace {

// Chooses the hardware and makes the run's spec, and then calls `work` with both.
void with_spec(const Config& config, const World& world,
               const std::function<void(const RunSpec&, const Hardware&)>& work,
               const Hardware* of_lane = nullptr) {
  world.together([&] {
    Options early(config);
    const RunSettings run(early);
    world.set_timeout(run.timeout_s);  // before anything that could hang
    at::set_num_threads(1);            // so that the spec owes nothing to an earlier run of a sweep
    std::vector<int> ranks(world.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    const Hardware hardware = of_lane != nullptr ? of_lane->among(ranks) : choose_hardware(run, world);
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
  const bool all_fit = world.all(launch.memory.refusal.empty());
  if (world.is_root())
    ScriptEvent("planned")
        .number("last_step", last_step)
        .number("fits", all_fit ? 1 : 0)
        .number("parameters", spec.model.layout().size())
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

// Ends as the twin's start did, given the status that it has left.
RunResult end_as_twin(const std::string& status) {
  if (status == "diverged") return {.code = ExitCode::diverged, .is_retimed = true};
  if (status == "finished") return {.is_retimed = true};
  return {.code = ExitCode::stopped, .stop_reason = stop_after_reason, .is_retimed = true};
}

// Returns the status that the run then has, or "" if it must be trained.
std::string retime_twin(const fs::path& twin, const RunSpec& spec, const Launch& launch,
                        const EarlierStart& earlier, const World& world, RunFolder& folder, Log& log) {
  const auto metrics = copy_twin(twin, spec, launch, world, folder, earlier.id, earlier.status.empty());
  if (!metrics) return "";
  const std::string status = metrics->attribute("status");
  log.line(
      concat("It differs from ", twin.string(), " only in its network, so it is retimed and not trained."));
  if (status == "finished") log.line(closing_summary(*metrics, spec.settings.run.out));
  if (status != "stopped") ScriptEvent("ended").text("status", status).write();
  return status;
}

RunOutline outline_of(const RunSpec& spec, const Launch& launch, const World& world) {
  constexpr int64_t usual_steps = 1000;
  const RunSettings& run = spec.settings.run;
  const int64_t steps = run.has_length() ? spec.steps - spec.first_step : usual_steps;
  const bool shares_batches = !run.exact && spec.model.layouts().statistics.size() == 0;
  const int64_t team = shares_batches ? std::min<int64_t>(spec.batches.largest_batch(), 1024) : 1;
  return {.nodes = spec.nodes,
          .parameters = spec.model.layout().size(),
          .has_length = run.has_length(),
          .memory_bytes = launch.memory.total_bytes(),
          .warnings = spec.warnings,
          .flops = std::max(spec.step_flops, 1.0) * spec.nodes * static_cast<double>(steps),
          .useful_ranks = static_cast<int>(spec.nodes * team),
          .training_key = training_key(describe_run(spec, launch, world, ""))};
}

void take_over(RunFolder& folder, const EarlierStart& earlier, const Metrics& description) {
  if (earlier.status.empty()) folder.clear();
  folder.claim(earlier.id, description.config);
}

RunResult run(const RunSpec& spec, const Hardware& hardware, const StartOptions& start, TrainMode mode,
              const fs::path& twin, const World& world, Log& log) {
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
  if (!twin.empty() && !earlier.has_damaged_model && start.former_keys.empty()) {
    const std::string status =
        world.from_root([&] { return retime_twin(twin, spec, planned, earlier, world, *folder, log); });
    if (!status.empty()) return end_as_twin(status);
  }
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
    if (folder) take_over(*folder, earlier, description);
    Trainer trainer(spec, launch, *fleet, collectives, team, folder ? &*folder : nullptr, description, log);
    if (folder && earlier.has_damaged_model) folder->set_model_aside();
    if (!earlier.status.empty() && !trainer.has_checkpoint())
      log.line(concat("The earlier start left no checkpoint to resume from, so this one begins at step ",
                      spec.first_step));
    return trainer.run();
  });
}

}  // namespace

RunResult train(const Config& config, TrainMode mode, const World& world, Log& log,
                const Arrangement& arrangement) {
  RunResult result;
  const StartOptions start(config, mode == TrainMode::overwrite, world);
  with_spec(
      start.config, world,
      [&](const RunSpec& spec, const Hardware& hardware) {
        mention_former_defaults(spec, start.former_keys, log);
        if (const std::string unused = idle_notice(spec.idle); !unused.empty()) log.warn(unused);
        for (const std::string& warning : spec.warnings) log.warn(warning);
        for (const std::string& warning : hardware_warnings(spec, hardware)) log.warn(warning);
        if (mode == TrainMode::dry_run) {
          dry_run(spec, hardware, world, log);
        } else {
          result = run(spec, hardware, start, mode, arrangement.twin, world, log);
        }
      },
      arrangement.hardware);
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
    outline = outline_of(spec, launch, world);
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

RunOutline check_run(const Config& config, TrainMode mode, const World& world) {
  RunOutline outline;
  const StartOptions start(config, mode == TrainMode::overwrite, world);
  with_spec(start.config, world, [&](const RunSpec& spec, const Hardware& hardware) {
    require_inputs_elsewhere(spec);
    world.from_root([&] { require_no_foreign_files(spec.settings.run.out); });
    const EarlierStart earlier = find_earlier_start(spec, hardware, mode == TrainMode::overwrite, world);
    const Launch launch = plan_launch(spec, hardware, world, {});
    outline = outline_of(spec, launch, world);
    if (earlier.status == "finished" || earlier.status == "diverged") return;
    require_fit(launch);
    rehearse_launch(launch, spec);
  });
  return outline;
}

bool fits(const Config& config, const World& lane, const Hardware& hardware) {
  bool has_room = false;
  const StartOptions start(config, /*overwrites=*/false, lane);
  const auto look = [&](const RunSpec& spec, const Hardware& own) {
    has_room = plan_launch(spec, own, lane, {}).memory.refusal.empty();
  };
  with_spec(start.config, lane, look, &hardware);
  return has_room;
}

}  // namespace skerry
