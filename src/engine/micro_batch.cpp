#include "engine/micro_batch.hpp"

#include <c10/util/ScopeExit.h>
#include <torch/version.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "engine/device_errors.hpp"
#include "engine/micro_batch_search.hpp"
#include "skerry/key.hpp"
#include "skerry/version.hpp"

namespace skerry {
namespace {

// The rest is for fragmentation, and for what libraries allocate by themselves.
constexpr double usable_share = 0.85;

double bytes_for(int64_t size, const Plan& plan, const Fleet& fleet, const MemoryMeter& meter) {
  const ModelRunner& runner = fleet.runner();
  const Replica& replica = fleet.nodes().front().replica();
  const ModelState& state = replica.state();
  const auto restore =
      c10::make_scope_exit([&, statistics = state.statistics.clone(), counters = state.counters.clone()] {
        state.statistics.copy_(statistics);
        state.counters.copy_(counters);
      });
  try {
    return meter.peak_of([&] {
      runner.backward(replica, runner.upload(plan.batches.load(0, 1, size)), size, plan.key("trial"));
    });
  } catch (const OutOfMemory&) {
    return INFINITY;
  } catch (const c10::OutOfMemoryError&) {  // in the upload
    return INFINITY;
  }
}

template <class Method>
Trial search(const Method& method, const Plan& plan, const Fleet& fleet, double budget, int64_t most) {
  // BatchNorm cannot train on one example.
  const int64_t least = std::min<int64_t>(most, plan.model_spec.layouts().statistics.size() > 0 ? 2 : 1);
  const MemoryMeter meter(plan.hardware.device);
  const Trial best =
      method(least, most, budget, [&](int64_t size) { return bytes_for(size, plan, fleet, meter); });
  if (best.bytes > budget) {
    throw InputError("one example needs ",
                     std::isfinite(best.bytes) ? "about " + format_bytes(best.bytes) + " of" : "more",
                     " memory on ", plan.hardware.device, ", and the nodes' state leaves ",
                     format_bytes(budget), "; use a smaller model or model.context, or fewer nodes");
  }
  return best;
}

// Named after all that the answer depends on.
fs::path cache_file(const Plan& plan, const World& world, const MemoryEstimate& memory) {
  auto shape = plan.options.resolved();
  std::erase_if(shape, [](const auto& option) {
    const std::string& key = option.first;
    return key == "model.init" || (!key.starts_with("model.") && key != "run.precision" &&
                                   key != "run.kernels" && key != "run.deterministic");
  });
  const std::string facts =
      concat(format_ini(shape), plan.inputs.contains("model.factory") ? plan.inputs.at("model.factory") : "",
             join(plan.batches.shape().input), " ", plan.batches.batch(), " ", plan.batches.shape().tokens,
             " ", memory.state_bytes, " ", plan.hardware.sharers.size(),
             plan.hardware.device_names[world.rank()], version, TORCH_VERSION);
  return cache_folder() / "micro-batch" / concat(std::hex, Key(0).fold(facts).bits());
}

// Failures are ignored: the cache only saves time.
void remember(const fs::path& path, const Trial& trial, double budget, const World& world) {
  std::error_code ignored;
  fs::create_directories(path.parent_path(), ignored);
  const fs::path own = concat(path.string(), ".", world.hosts()[world.rank()], ".", ::getpid());
  std::ofstream(own) << trial.size << " " << trial.bytes << " " << budget << "\n";
  fs::rename(own, path, ignored);
}

MicroBatch find_largest(const Plan& plan, const World& world, const Fleet& fleet,
                        const MemoryEstimate& memory, double budget) {
  const fs::path path = cache_file(plan, world, memory);
  const int64_t batch = plan.batches.batch();
  Trial trial;
  double budget_then = 0;
  // A size that was found while others crowded the device is not good for ever.
  const bool cached = !plan.settings.data.remeasure &&
                      std::ifstream(path) >> trial.size >> trial.bytes >> budget_then && trial.size >= 1 &&
                      trial.size <= batch && trial.bytes <= budget &&
                      (trial.size == batch || budget < 1.25 * budget_then);
  world.barrier();  // all have read the cache before any writes to it
  if (!cached) {
    trial = search(best_split, plan, fleet, budget, batch);
    remember(path, trial, budget, world);
  }
  trial.size = std::ranges::min(world.all_gather(trial.size));
  return {trial.size, cached ? "cached" : "measured"};
}

}  // namespace

MicroBatch choose_micro_batch(const Plan& plan, const World& world, const Fleet& fleet,
                              const MemoryEstimate& memory, int64_t earlier) {
  const DataSettings& settings = plan.settings.data;
  const double room =
      (memory.available_bytes - memory.state_bytes) / static_cast<double>(plan.hardware.sharers.size());
  if (!settings.micro_batch && earlier == 0)
    return find_largest(plan, world, fleet, memory, usable_share * room);

  // The model's own estimate holds for the fused kernels. ATen's can take many times as much.
  const bool is_estimated = fleet.runner().is_fused() && plan.model_spec.model().activation_bytes() > 0;
  const int64_t size = settings.micro_batch.value_or(earlier);
  const int64_t used = std::min(size, plan.batches.batch());
  if (const Trial best = is_estimated ? Trial{used} : search(largest_fitting, plan, fleet, room, used);
      best.size < used) {
    settings.section.refuse(
        "micro-batch",
        concat(
            "is ", size, ", which needs about ",
            format_bytes(best.bytes * static_cast<double>(used) / static_cast<double>(best.size)), " on ",
            plan.hardware.device, " where ", format_bytes(room), " is left; ",
            settings.micro_batch ? concat("lower it to ", best.size) : "resume on as much memory as before"));
  }
  return {size, settings.micro_batch ? "as set" : "as before"};
}

}  // namespace skerry
