#include "launch/rehearsal.hpp"

#include <algorithm>

#include "data/sampler.hpp"
#include "launch/launch.hpp"
#include "models/device_errors.hpp"

namespace skerry {
namespace {

constexpr const char* batch_statistics = "the model has BatchNorm or changes its buffers in each pass";
constexpr const char* no_mean = "the model's loss on a batch is not a mean of its losses on the parts";
constexpr const char* state_weight =
    "give the model a method loss_weight(batch) that says how much a part counts";

// The first half has few scored targets and the second has many, so that a mean over targets cannot pass for
// one over examples.
std::vector<int64_t> telling_examples(const Dataset& set, int64_t count) {
  constexpr int64_t candidates = 32;
  std::vector<std::pair<int64_t, int64_t>> by_targets;
  for (const int64_t example : Sampler{set.size(), candidates, 1, /*shuffle=*/true, Key(0)}.batch_of(0, 1))
    by_targets.emplace_back(set.load(std::array{example}, Key(0)).scored_targets(), example);
  const auto is_unscored = [](const auto& entry) { return entry.first == 0; };
  if (candidates - std::ranges::count_if(by_targets, is_unscored) >= count)
    std::erase_if(by_targets, is_unscored);
  std::ranges::stable_sort(by_targets, {}, &std::pair<int64_t, int64_t>::first);
  by_targets.erase(by_targets.begin() + count / 2, by_targets.end() - (count - count / 2));
  std::vector<int64_t> examples;
  examples.reserve(count);
  for (const auto& [targets, example] : by_targets) examples.push_back(example);
  return examples;
}

}  // namespace

Rehearsal::Rehearsal(const RunSpec& spec, const ModelState& initial, at::Device device) : spec_(&spec) {
  const ModelRunner runner = runner_for(spec, device);
  if (runner.module() == nullptr && spec.model.layouts().statistics.size() == 0) return;
  const Replica replica(spec.model.layouts(), initial, device);
  if (runner.module() != nullptr) {
    try_module(runner, replica);
    return;
  }
  try {
    runner.backward(replica, runner.upload(spec.batches.load(0, 1, 1), 1), spec.key("trial"));
  } catch (const TooFewExamples& error) {
    lone_failure_ = error.what();
  }
  uses_batch_statistics_ =
      least_examples() > 1 || !replica.state().statistics.cpu().equal(initial.statistics);
}

void Rehearsal::try_module(const ModelRunner& runner, const Replica& replica) {
  const Module& module = *runner.module();
  const BatchSource& batches = spec_->batches;
  const Dataset& set = *batches.data().train.front();
  const std::vector<int64_t> examples = telling_examples(set, batches.largest_batch() > 1 ? 5 : 3);
  // Where one part has nearly all the targets, a sum is close to a mean, and noise can hide the difference.
  std::vector<int64_t> balanced = examples;
  std::swap(balanced.front(), balanced.back());
  runner.with_pass(replica.tensors(), [&](Pass& pass) {
    // BatchNorm cannot train on one example, and nor can a model that squeezes its output.
    try {
      module.try_training(pass, batches.load(0, 1, 1));
    } catch (const Error& error) {
      if (error.code() != ExitCode::failed) throw;
      module.try_training(pass, batches.load(0, 1, 2));
      lone_failure_ = error.what();
    }
    const bool may_have_two =
        spec_->model.layouts().statistics.size() > 0 || spec_->settings.data.micro_batch > 1;
    const int64_t few = may_have_two && batches.largest_batch() > 1 ? 2 : least_examples();
    uses_batch_statistics_ = module.rehearse(pass, batches.load(0, 1, few), batches.load(0, 2, few));
    module.choose_weighing(pass, set.load(balanced, Key(0)));
    module.choose_weighing(pass, set.load(examples, Key(0)));
  });
  parts_add_up_ = module.parts_add_up();
}

std::string Rehearsal::reason_to_stay_whole(const ModelState& initial, at::Device device) const {
  if (!may_split()) return parts_add_up_ ? batch_statistics : no_mean;
  const ModelRunner runner = runner_for(*spec_, device);
  if (runner.module() == nullptr) return "";
  const Replica replica(spec_->model.layouts(), initial, device);
  const int64_t few = least_examples();
  runner.backward(replica, runner.upload(spec_->batches.load(0, 1, few), few), spec_->key("trial"));
  return replica.state().to(at::kCPU) == initial ? "" : "the model changes its own weights in a pass";
}

std::string Rehearsal::reason_not_to_cut(const ModelState& initial, at::Device device,
                                         int64_t micro_batch) const {
  if (least_examples() > 1) return "the model cannot train on one example";
  const ModelRunner runner = runner_for(*spec_, device);
  // A user sets it for a model that mixes its examples in ways that no trial sees.
  if (runner.module() != nullptr && spec_->settings.data.micro_batch)
    return "data.micro-batch is set for a Python model";
  const Dataset& set = *spec_->batches.data().train.front();
  const int64_t few = std::min<int64_t>(micro_batch, 4);
  const Batch batch = set.load(telling_examples(set, few), Key(0));
  const Replica replica(spec_->model.layouts(), initial, device);
  if (runner.draws_by_itself(replica, batch)) return "the model draws random numbers, as for dropout";
  if (runner.module() == nullptr) return "";
  const auto gradients_in_parts = [&](int64_t size) {
    runner.backward(replica, runner.upload(batch, size), spec_->key("trial"));
    return replica.grads().to(at::kCPU, /*non_blocking=*/false, /*copy=*/true);
  };
  const Tensor whole = gradients_in_parts(few);
  const double margin = spec_->settings.run.precision == "fp32" ? 1e-4 : 2e-2;
  const bool mixes = (gradients_in_parts(1).sub_(whole).norm() > margin * whole.norm()).item<bool>();
  return mixes ? "the model mixes a batch's examples in training" : "";
}

void Rehearsal::require_trainable(int64_t micro_batch) const {
  const DataSettings& data = spec_->settings.data;
  const std::string cause = concat(", on which the model cannot train; raise it. The pass ended with: ",
                                   lone_failure_.substr(lone_failure_.rfind('\n') + 1));
  for (int node = 0; node < spec_->nodes; ++node) {
    if (spec_->batches.batch(node) < least_examples())
      data.section.refuse(data.global_batch ? "global-batch" : "batch", "gives a node one example" + cause);
  }
  if (micro_batch < least_examples()) data.section.refuse("micro-batch", "is one example" + cause);
  if (const int64_t batch = spec_->batches.largest_batch(); !parts_add_up_ && micro_batch < batch) {
    data.section.refuse("micro-batch", concat("is ", micro_batch, ", but ", no_mean,
                                              "; set it to the batch, ", batch, ", or ", state_weight));
  }
}

void Rehearsal::refuse_whole_batch(const std::string& shortage, int64_t fitting) const {
  throw InputError(
      "a batch of ", spec_->batches.largest_batch(), " ", shortage,
      ". Micro-batches would change the results, since ", parts_add_up_ ? batch_statistics : no_mean,
      "; lower the batch to ", fitting, ", or ",
      parts_add_up_ ? concat("accept that and set data.micro-batch to ", fitting) : state_weight);
}

}  // namespace skerry
