#pragma once

#include "skerry/tensor.hpp"

namespace skerry {

/// The mean cross-entropy of the logits x weight^T, in ATen operations for any device. It holds the logits of
/// only `chunk_size` tokens of the vocabulary at a time. Targets of -100 are left out, as in PyTorch. Under
/// autocast the products are in the lower precision, and the softmax is not.
Tensor chunked_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets,
                             int64_t chunk_size = 4096);

}  // namespace skerry
