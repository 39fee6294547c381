#include "models/model_runner.hpp"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cmath>
#include <optional>

#include "kernels/device_state.hpp"
#include "kernels/fused.hpp"
#include "kernels/plain.hpp"
#include "models/device_errors.hpp"
#include "skerry/device.hpp"

namespace skerry {
namespace {

class Autocast {
 public:
  explicit Autocast(at::DeviceType type) : type_(type) {
    at::autocast::set_autocast_dtype(type, at::kBFloat16);
    at::autocast::set_autocast_enabled(type, true);
  }
  Autocast(const Autocast&) = delete;
  Autocast& operator=(const Autocast&) = delete;
  ~Autocast() {
    at::autocast::set_autocast_enabled(type_, false);
    at::autocast::clear_cache();  // or the next pass would get this pass's weights
  }

 private:
  at::DeviceType type_;
};

// A stretch of a batch that lies within one micro-batch and one member's share.
struct Piece {
  int64_t micro_batch_start;
  Portion portion;
  int member;
};

// The first member has the last share, so its generators end up as they would with the whole batch. That
// share is also the smallest, since that member has the rest of the step to do.
std::vector<Piece> pieces_of(int64_t size, int64_t micro_batch, int64_t least, const Share& share) {
  std::vector<int64_t> starts{0};
  while (starts.back() + micro_batch + least <= size) starts.push_back(starts.back() + micro_batch);
  const int64_t units = share.cuts_micro_batches ? size : std::ssize(starts);
  starts.push_back(size);
  const int64_t busy = std::min<int64_t>(share.members, units);
  const auto end_of = [&](int64_t member) {
    const int64_t unit = units - member * units / busy;
    return share.cuts_micro_batches ? unit : starts[unit];
  };
  std::vector<Piece> pieces;
  auto member = static_cast<int>(busy - 1);
  for (int64_t first = 0, i = 0; first < size;) {
    const int64_t end = std::min(starts[i + 1], end_of(member));
    pieces.push_back({starts[i], {first - starts[i], end - first, starts[i + 1] - starts[i]}, member});
    first = end;
    if (first == starts[i + 1]) ++i;
    if (first == end_of(member)) --member;
  }
  return pieces;
}

std::vector<Tensor> generator_states() {
  std::vector<Tensor> states;
  for (const at::Generator& generator : default_generators()) states.push_back(generator.get_state());
  return states;
}

// TF32 is for the model alone. A stage's products, such as DeMo's transform, keep all their bits.
template <class Passes>
auto run_passes(bool tf32, const Passes& passes) {
  if (tf32) allow_tf32(true);
  const auto restore = c10::make_scope_exit([tf32] {
    if (tf32) allow_tf32(false);
  });
  try {
    return passes();
  } catch (const std::exception&) {
    rethrow_with_remedy();
  }
}

}  // namespace

ModelRunner::ModelRunner(const Model& model, at::Device device, const std::string& precision,
                         bool prefers_fused, const Cuts* cuts)
    : model_(&model),
      module_(dynamic_cast<const Module*>(&model)),
      kernels_(prefers_fused && device.is_cpu() ? &fused_kernels() : &plain_kernels()),
      cuts_(cuts),
      device_(device),
      bf16_(precision == "bf16"),
      tf32_(precision != "fp32" && !device.is_cpu()) {}

bool ModelRunner::is_fused() const { return kernels_ == &fused_kernels(); }

Batch ModelRunner::to_device(const Batch& batch) const {
  return {skerry::upload(batch.inputs, device_), skerry::upload(batch.targets, device_), batch.examples};
}

MicroBatches ModelRunner::upload(const Batch& batch, int64_t micro_batch, int64_t least,
                                 const Share& share) const {
  const std::vector<Piece> pieces = pieces_of(batch.size(), micro_batch, least, share);
  const bool is_split = pieces.size() > 1;
  const Batch whole = is_split && batch.examples ? Batch{} : to_device(batch);
  MicroBatches all{.parts = {}, .count = std::ssize(pieces)};
  for (const auto& [micro_batch_start, portion, member] : pieces) {
    const int64_t start = micro_batch_start + portion.first;
    const int64_t end = start + portion.count;
    const Batch host = is_split ? batch.slice(start, end) : batch;
    const double weight = model_->loss_weight(host);
    all.weight += weight;
    if (member != share.member) continue;
    const Batch part = !is_split ? whole : batch.examples ? to_device(host) : whole.slice(start, end);
    all.parts.push_back({part, micro_batch_start, portion, weight});
  }
  return all;
}

Tensor ModelRunner::forward(Pass& pass, const Batch& batch, bool weighs) const {
  seed_default_generators(generator_key(pass));
  const auto crossed = cuts_ != nullptr ? std::make_shared<size_t>() : nullptr;
  if (cuts_ != nullptr) pass.set_at_cuts(cuts_->of_pass(batch.inputs, pass.training(), crossed));
  std::optional<Autocast> autocast;
  if (bf16_) autocast.emplace(device_.type());

  const Tensor loss =
      weighs && module_ != nullptr ? module_->weighed_loss(pass, batch) : model_->loss(pass, batch);
  if (pass.at_cuts() && *crossed != cuts_->count()) {
    throw RunError("the model's pass crossed ", *crossed, " of the pipeline's ", cuts_->count(),
                   " cuts; have it call each block once, and in C++ give each one's output to Pass::hand_on");
  }
  if (loss.numel() != 1) throw RunError("the model's loss must be one number, got the shape ", loss.sizes());
  return loss.to(at::kFloat).reshape({});
}

Tensor ModelRunner::backward(const Replica& replica, const MicroBatches& batch, const Key& key,
                             SeriesSink* sink) const {
  return backward_parts(replica, batch, key, {}).finish(replica.grads(), sink);
}

PassSums ModelRunner::backward_parts(const Replica& replica, const MicroBatches& batch, const Key& key,
                                     const OnFinalGradients& on_final) const {
  const at::AutoGradMode grad_mode(true);
  const bool weighs = batch.count > 1 && batch.weight > 0;
  const auto add_part = [&](PassSums& sums, const Pass& pass, const Tensor& loss,
                            const MicroBatches::Part& part) {
    const Tensor share = weighs ? sums.add_weighed(loss, part.weight, pass.loss_weight)
                                : sums.add_share(loss * (1 / static_cast<double>(batch.count)));
    if (share.defined() && on_final && &part == &batch.parts.back()) {
      backward_and_tell(share, replica.grads(), on_final);
    } else if (share.defined()) {
      share.backward();
    }
    sums.add_recorded(pass.recorded(), weighs ? part.weight : 1);
  };
  replica.grads().zero_();
  return run_passes(tf32_, [&] {
    PassSums sums(batch.weight);
    for (const MicroBatches::Part& part : batch.parts) {
      Pass pass(replica.tensors(), *kernels_, /*training=*/true, key.fold(part.start), part.portion);
      const Tensor loss = forward(pass, part.batch, weighs);
      if (!weighs || part.weight > 0) add_part(sums, pass, loss, part);
      if (module_ != nullptr) module_->finish_pass(pass);
    }
    return sums;
  });
}

// LibTorch's generators show any draw. One from anywhere else shows only in the loss.
bool ModelRunner::draws_by_itself(const Replica& replica, const Batch& batch) const {
  const at::AutoGradMode grad_mode(true);
  std::vector<Tensor> losses;
  for (const uint64_t seed : {0U, 1U, 2U}) {
    const Batch collated = to_device(seed == 0 ? batch : batch.slice(0, batch.size()));
    Pass pass(replica.tensors(), *kernels_, /*training=*/true, Key(seed));
    pass.drops_ = false;
    seed_default_generators(generator_key(pass));
    const std::vector<Tensor> before = generator_states();
    losses.push_back(
        run_passes(tf32_, [&] { return forward(pass, collated, /*weighs=*/false); }).detach().nan_to_num());
    if (module_ != nullptr) module_->finish_pass(pass);
    if (!std::ranges::equal(before, generator_states(), at::equal) || !losses.back().equal(losses.front()))
      return true;
  }
  return false;
}

// Two portions of a micro-batch must never draw the same numbers.
Key ModelRunner::generator_key(const Pass& pass) {
  const Key key = pass.key().fold("generator");
  return pass.portion_.first == 0 ? key : key.fold(pass.portion_.first);
}

Tensor ModelRunner::evaluate(const ModelTensors& tensors, const Batch& batch, const Key& key) const {
  const at::NoGradGuard no_grad;
  Pass pass(tensors, *kernels_, /*training=*/false, key);
  const Tensor loss =
      run_passes(tf32_, [&] { return forward(pass, to_device(batch), /*weighs=*/true); }).to(at::kDouble);
  if (module_ != nullptr) module_->finish_pass(pass);
  const auto shown_or = [&](const Tensor& shown, double number) {
    return shown.defined() ? shown.to(at::kDouble).reshape({}) : at::full_like(loss, number);
  };
  return at::stack({loss, shown_or(pass.loss_weight, model_->loss_weight(batch)),
                    shown_or(pass.accuracy.defined() ? pass.accuracy.to(at::kFloat) : Tensor(), NAN),
                    at::full_like(loss, batch.scored_targets())});
}

void ModelRunner::with_pass(const ModelTensors& tensors, const std::function<void(Pass&)>& work) const {
  std::optional<Autocast> autocast;
  if (bf16_) autocast.emplace(device_.type());
  Pass pass(tensors, *kernels_, /*training=*/true, Key(0));
  // A module gets its hooks now, since its rehearsal refuses any later change.
  if (cuts_ != nullptr) pass.set_at_cuts([](int /*block*/, const Tensor& x) { return x; });
  run_passes(/*tf32=*/false, [&] { work(pass); });
}

}  // namespace skerry
