#pragma once

#include <functional>

#include "skerry/tensor.hpp"

namespace skerry {

/// Hears that the gradients from this offset on, in their flat vector, will change no more.
using OnFinalGradients = std::function<void(int64_t offset)>;

/// Runs the backward pass from `loss`, which adds to views of `grads`. Tells `on_final` as the weights are
/// done, from the last one down.
void backward_and_tell(const Tensor& loss, const Tensor& grads, const OnFinalGradients& on_final);

}  // namespace skerry
