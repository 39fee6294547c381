#include "launch/micro_batch.hpp"

#include <torch/version.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "data/sampler.hpp"
#include "launch/launch.hpp"
#include "launch/memory_meter.hpp"
#include "launch/memory_needs.hpp"
#include "launch/micro_batch_search.hpp"
#include "models/device_errors.hpp"
#include "skerry/key.hpp"
#include "skerry/version.hpp"

namespace skerry {
namespace {

// Trial passes on a replica that no node will use, so they leave nothing behind.
class Trials {
 public:
  Trials(const RunSpec& spec, const ModelState& initial, at::Device device, int64_t least)
      : spec_(&spec),
        least_(least),
        device_(device),
        runner_(runner_for(spec, device)),
        replica_(spec.model.layouts(), initial, device),
        meter_(device) {}

  /// `method` is best_split or largest_fitting.
  template <class Method>
  Trial search(const Method& method, double budget, int64_t most) const {
    const Trial best = method(least_, most, budget, [this](int64_t size) { return bytes_for(size); });
    if (best.bytes > budget) {
      throw InputError("one example needs ",
                       std::isfinite(best.bytes) ? "about " + format_bytes(best.bytes) + " of" : "more",
                       " memory on ", device_, ", and the nodes' state leaves ", format_bytes(budget),
                       "; use a smaller model or model.context, or fewer nodes");
    }
    return best;
  }

 private:
  // The run's seed does not pick the examples, since all seeds share the cached answer.
  double bytes_for(int64_t size) const {
    const Dataset& set = *spec_->batches.data().train.front();
    const Sampler sampler{set.size(), size, 1, /*shuffle=*/true, Key(0)};
    try {
      return meter_.peak_of([&] {
        runner_.backward(replica_, runner_.upload(set.load(sampler.batch_of(0, 1), Key(0)), size),
                         spec_->key("trial"));
      });
    } catch (const OutOfMemory&) {
      return INFINITY;
    } catch (const c10::OutOfMemoryError&) {  // in the upload
      return INFINITY;
    }
  }

  const RunSpec* spec_;
  int64_t least_;
  at::Device device_;
  ModelRunner runner_;
  Replica replica_;
  MemoryMeter meter_;
};

// Named after all that the answer depends on.
fs::path cache_file(const RunSpec& spec, const Hardware& hardware, const World& world,
                    const MemoryEstimate& memory) {
  auto shape = spec.options().resolved();
  std::erase_if(shape, [](const auto& option) {
    const std::string& key = option.first;
    return key == "model.init" || (!key.starts_with("model.") && key != "run.precision" &&
                                   key != "run.kernels" && key != "run.deterministic");
  });
  const std::string facts =
      concat(format_ini(shape),
             spec.inputs.contains("model.factory") ? spec.inputs.at("model.factory").fingerprint : "",
             join(spec.batches.shape().input), " ", spec.batches.largest_batch(), " ",
             spec.batches.shape().tokens, " ", memory.node_bytes, " ", hardware.sharers.size(),
             hardware.device_names[world.rank()], version, TORCH_VERSION);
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

MicroBatch find_best(const RunSpec& spec, const ModelState& initial, const Hardware& hardware,
                     const World& world, const MemoryEstimate& memory, double budget, int64_t least) {
  const fs::path path = cache_file(spec, hardware, world, memory);
  const int64_t batch = spec.batches.largest_batch();
  Trial trial;
  double budget_then = 0;
  // A size that was found while others crowded the device is not good for ever.
  const bool cached = !spec.settings.data.remeasure &&
                      std::ifstream(path) >> trial.size >> trial.bytes >> budget_then &&
                      trial.size >= least && trial.size <= batch && trial.bytes <= budget &&
                      (trial.size == batch || budget < 1.25 * budget_then);
  world.barrier();  // all have read the cache before any writes to it
  if (!cached) {
    trial = Trials(spec, initial, hardware.device, least).search(best_split, budget, batch);
    remember(path, trial, budget, world);
  }
  trial.size = std::ranges::min(world.all_gather(trial.size));
  return {trial.size, cached ? "cached" : "measured", trial.bytes, least};
}

}  // namespace

MicroBatch choose_micro_batch(const RunSpec& spec, const Rehearsal& rehearsal, const ModelState& initial,
                              const Hardware& hardware, const MemoryEstimate& memory, double kept_bytes,
                              const World& world, int64_t earlier) {
  const DataSettings& settings = spec.settings.data;
  const double room =
      (memory.available_bytes - memory.state_bytes) / static_cast<double>(hardware.sharers.size());
  if (spec.codes_messages())
    earlier = spec.batches.largest_batch() / spec.network.pipeline()->micro_batches();
  const bool is_open = !settings.micro_batch && earlier == 0;
  const int64_t least = rehearsal.least_examples();
  const int64_t size = is_open ? spec.batches.largest_batch() : settings.micro_batch.value_or(earlier);
  rehearsal.require_trainable(size);
  if (is_open && rehearsal.may_split())
    return find_best(spec, initial, hardware, world, memory, usable_share * room - kept_bytes, least);

  const int64_t used = std::min(size, spec.batches.largest_batch());
  const Trial estimate{used, activation_bytes(spec, used, hardware.device.is_cpu())};
  // The model's own estimate holds for the fused kernels. ATen's can take many times as much. Only a trial
  // may refuse a resume.
  const bool is_estimated = runner_for(spec, hardware.device).is_fused() && estimate.bytes > 0 &&
                            estimate.bytes <= room - kept_bytes;
  const Trial best =
      is_estimated
          ? estimate
          : Trials(spec, initial, hardware.device, least).search(largest_fitting, room - kept_bytes, used);
  if (best.size < used) {
    const std::string shortage = concat(
        "needs about ", format_bytes(best.bytes * static_cast<double>(used) / static_cast<double>(best.size)),
        " on ", hardware.device, " where ", format_bytes(room), " is left");
    if (spec.codes_messages())
      throw InputError("a micro-batch of the pipeline ", shortage, "; raise pipeline.micro-batches");
    if (is_open) rehearsal.refuse_whole_batch(shortage, best.size);
    settings.section.refuse("micro-batch",
                            concat("is ", size, ", which ", shortage, "; ",
                                   settings.micro_batch ? concat("lower it to ", best.size)
                                                        : "resume on as much memory as before"));
  }
  const char* origin = spec.codes_messages()  ? "the pipeline's"
                       : settings.micro_batch ? "as set"
                                              : "as before";
  return {size, is_open ? "the whole batch" : origin, best.bytes, least};
}

}  // namespace skerry
