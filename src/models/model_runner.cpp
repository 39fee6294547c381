#include "models/model_runner.hpp"

#include <ATen/autocast_mode.h>
#include <c10/util/ScopeExit.h>

#include <cmath>
#include <optional>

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

// TF32 is for the model alone. A stage's products, such as DeMo's transform, keep all their bits.
template <class Passes>
Tensor run_passes(bool tf32, const Passes& passes) {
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
                         bool prefers_fused)
    : model_(&model),
      kernels_(prefers_fused && device.is_cpu() && precision != "bf16" ? &fused_kernels() : &plain_kernels()),
      device_(device),
      bf16_(precision == "bf16"),
      tf32_(precision != "fp32" && !device.is_cpu()) {}

bool ModelRunner::is_fused() const { return kernels_ == &fused_kernels(); }

Batch ModelRunner::upload(const Batch& batch) const {
  return {skerry::upload(batch.inputs, device_), skerry::upload(batch.targets, device_)};
}

Tensor ModelRunner::forward(Pass& pass, const Batch& batch) const {
  seed_default_generator(device_, pass.key().fold("generator"));
  std::optional<Autocast> autocast;
  if (bf16_) autocast.emplace(device_.type());

  const Tensor loss = model_->loss(pass, batch);
  if (loss.numel() != 1) throw RunError("the model's loss must be one number, got the shape ", loss.sizes());
  return loss.to(at::kFloat).reshape({});
}

Tensor ModelRunner::backward(const Replica& replica, const Batch& batch, int64_t micro_batch,
                             const Key& key) const {
  const at::AutoGradMode grad_mode(true);
  replica.grads().zero_();
  return run_passes(tf32_, [&] {
    Tensor total;
    for (int64_t start = 0; start < batch.size(); start += micro_batch) {
      const Batch part = batch.slice(start, start + micro_batch);
      const double share = static_cast<double>(part.size()) / static_cast<double>(batch.size());
      Pass pass(replica.tensors(), *kernels_, /*training=*/true, key.fold(start));
      const Tensor loss = forward(pass, part) * share;
      loss.backward();
      total = total.defined() ? total + loss.detach() : loss.detach();
    }
    return total;
  });
}

Tensor ModelRunner::evaluate(const ModelTensors& tensors, const Batch& batch, const Key& key) const {
  const at::NoGradGuard no_grad;
  Pass pass(tensors, *kernels_, /*training=*/false, key);
  const Tensor loss = run_passes(tf32_, [&] { return forward(pass, batch); });
  return at::stack(
      {loss, pass.accuracy.defined() ? pass.accuracy.to(at::kFloat).reshape({}) : at::full_like(loss, NAN)});
}

}  // namespace skerry
