#include "launch/launch.hpp"

#include <algorithm>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "data/sampler.hpp"
#include "launch/memory_meter.hpp"
#include "launch/rehearsal.hpp"

namespace skerry {
namespace {

// A team shares a batch only as far as the losses stay those of one rank.
void share_batches(Launch& launch, const RunSpec& spec, const Rehearsal& rehearsal, const ModelState& initial,
                   const World& world) {
  const std::string reason = spec.settings.run.exact
                                 ? "run.reduce is exact"
                                 : rehearsal.reason_to_stay_whole(initial, launch.hardware.device);
  if (!world.all(reason.empty())) {
    launch.idle_warning = concat(
        reason, ", so sharing a batch would change the results. One rank trains each node, and the others ",
        "only evaluate; start ", counted(spec.nodes, "rank"),
        spec.settings.run.exact ? ", or set run.reduce to native" : "");
    return;
  }
  const std::vector<int>& members = launch.teams.members(launch.teams.team_of(world.rank()));
  const std::string against_cuts =
      spec.codes_messages()
          ? "a pipeline's codec acts on its micro-batches"
          : rehearsal.reason_not_to_cut(initial, launch.hardware.device, launch.micro_batch.size);
  Share& share = launch.micro_batch.share;
  share = {static_cast<int>(std::ranges::find(members, world.rank()) - members.begin()),
           static_cast<int>(members.size()), world.all(against_cuts.empty())};
  const int64_t batch = spec.batches.largest_batch();
  const int64_t least = launch.micro_batch.least;
  const int64_t most = launch.teams.largest();
  if (batch / least < most) {
    launch.idle_warning = concat("a node's batch of ", batch, " is too small for its ", most,
                                 " ranks to share; raise the batch, or start fewer ranks");
  } else if (!share.cuts_micro_batches && (batch - least) / launch.micro_batch.size + 1 < most) {
    int64_t count = most;
    while (batch % count != 0) ++count;
    launch.idle_warning = concat(against_cuts.empty() ? "the model cannot be cut on all ranks" : against_cuts,
                                 ", so a node's ranks share only whole micro-batches, and some get none; ",
                                 spec.codes_messages() ? concat("raise pipeline.micro-batches to ", count)
                                                       : concat("set data.micro-batch to ", batch / most),
                                 ", which gives the results of one rank with that setting");
  }
}

}  // namespace

void require_launchable(const RunSpec& spec, const World& world) {
  auto facts = spec.options().resolved();
  std::erase_if(facts,
                [&](const auto& fact) { return spec.options().find(fact.first)->effect == Effect::launch; });
  for (const auto& [key, input] : spec.inputs) {
    if (!key.starts_with(python_file_prefix)) facts[key] = input.fingerprint;
  }
  for (const auto& [key, value] : world.from_root([&] { return facts; })) {
    if (facts[key] != value)
      throw InputError(key, " is not what it is on rank 0; give all ranks the same options and files");
  }
  world.barrier();
}

Launch plan_launch(const RunSpec& spec, const Hardware& hardware, const World& world,
                   const Rounding& earlier) {
  const RunSettings& run = spec.settings.run;
  // Sums change with the thread count, and the spare threads with the rank count.
  const int64_t automatic = earlier.threads > 0 ? earlier.threads : run.exact ? 1 : hardware.spare_threads;
  const int64_t threads = run.threads.value_or(automatic);
  activate(hardware, run, threads, world);
  const Teams teams(world.hosts(), spec.nodes);
  const std::vector<double> loads = teams.count() > 1 ? spec.protocol->loads() : std::vector<double>();
  const Placement placement =
      loads.empty() ? Placement(spec.nodes, teams.count()) : Placement(loads, teams.count());
  return {teams,
          placement,
          hardware,
          threads,
          estimate_memory(spec, teams, placement, hardware, world),
          {spec.settings.data.micro_batch.value_or(0), ""}};
}

Launch settle_micro_batch(Launch launch, const RunSpec& spec, const ModelState& initial, const World& world,
                          const Rounding& earlier) {
  const at::Device device = launch.hardware.device;
  const MemoryMeter meter(device);
  std::optional<Rehearsal> rehearsal;
  meter.peak_of([&] { rehearsal.emplace(spec, initial, device); });
  // The estimate knows of frozen weights, but not of what else a model's first pass allocates for good.
  const double kept = std::max(0.0, meter.peak_of([] {}) - (device.is_cpu() ? 0 : spec.model.frozen_bytes()));
  launch.micro_batch = choose_micro_batch(spec, *rehearsal, initial, launch.hardware, launch.memory, kept,
                                          world, earlier.micro_batch);
  if (launch.teams.has_helpers()) share_batches(launch, spec, *rehearsal, initial, world);
  launch.memory.activation_bytes =
      (launch.micro_batch.bytes / usable_share + kept) * static_cast<double>(launch.hardware.sharers.size());
  return launch;
}

void rehearse_launch(const Launch& launch, const RunSpec& spec) {
  const bool has_trials = spec.model.module() != nullptr || spec.model.layouts().statistics.size() > 0;
  if (!launch.memory.refusal.empty() || (!has_trials && !spec.settings.model.init.exists())) return;
  const at::Device device = launch.hardware.device;
  const ModelState initial = spec.initial_state();
  const int64_t batch = spec.batches.largest_batch();
  const int64_t micro_batch = spec.settings.data.micro_batch.value_or(batch);
  Rehearsal(spec, initial, device).require_trainable(micro_batch);
  if (spec.model.module() == nullptr || spec.eval_examples == 0) return;
  const Dataset& val = *spec.batches.data().val;
  const int64_t few = std::min({int64_t{2}, batch, micro_batch, spec.eval_examples});
  runner_for(spec, device)
      .evaluate(views_of(spec.model.layouts(), initial.to(device)),
                val.load(evenly_spaced(val.size(), few, 0, few), Key(0)), Key(0));
}

ModelRunner runner_for(const RunSpec& spec, at::Device device) {
  return {spec.model.model(), device, spec.settings.run.precision, spec.settings.run.fused, spec.cuts.get()};
}

Options resolved_options(const RunSpec& spec, const Hardware& hardware) {
  Options options = spec.options().thawed();
  options.resolve("run.device", c10::DeviceTypeName(hardware.device.type(), /*lower_case=*/true));
  // These are requests to one start of the run. The saved config must repeat the whole of it.
  options.resolve("run.stop-after", "none");
  options.resolve("data.remeasure", "false");
  return options;
}

Options resolved_options(const RunSpec& spec, const Launch& launch) {
  Options options = resolved_options(spec, launch.hardware);
  options.resolve("run.threads", concat(launch.threads));
  if (launch.micro_batch.size > 0) options.resolve("data.micro-batch", concat(launch.micro_batch.size));
  return options;
}

std::vector<std::string> hardware_warnings(const RunSpec& spec, const Hardware& hardware) {
  const std::string& precision = spec.settings.run.precision;
  if (precision == "tf32" && hardware.device.is_cpu())
    return {"run.precision is tf32, which on a CPU is fp32"};
  if (precision == "bf16" && hardware.emulates_bf16)
    return {"run.precision is bf16, which this GPU only emulates; fp32 is likely to be faster"};
  if (spec.options().given("run.precision") != nullptr || hardware.device.is_cpu() || hardware.emulates_bf16)
    return {};
  return {
      "run.precision is fp32 by default, which leaves the GPU's tensor cores unused; set it to bf16 for "
      "speed, or to fp32 to silence this"};
}

}  // namespace skerry
