#include <utility>

#include "skerry/codec.hpp"

namespace skerry {

WeightMessage::WeightMessage(Setup& setup, std::optional<Compressor> compressor)
    : compressor_(std::move(compressor)), billing_(compressor_ ? compressor_->billing() : Billing()) {
  if (is_change() || setup.has_corrupt_nodes())
    anchor_ = setup.state("anchor", Scope::replicated, setup.initial_params());
}

Billing WeightMessage::pack(const Tensor& params) const {
  Billing billing = billing_;
  if (is_change()) {
    compressor_->apply(params.sub_(anchor_));
  } else {
    billing.origin = anchor_;
  }
  return billing;
}

void WeightMessage::unpack(const Tensor& params) const {
  if (is_change()) params.add_(anchor_);
  if (anchor_.defined()) anchor_.copy_(params);
}

}  // namespace skerry
