#pragma once

#include <string>
#include <vector>

#include "skerry/model.hpp"

namespace skerry {

/// How a transformer's arithmetic and training change with its size: the option model.parametrisation.
///
/// Under CompleteP (Dey et al. 2025, arXiv 2505.01618), with w and d the width and the depth over those of a
/// base model:
///   x += f(x) / d;  scores = q.k / head size;  logits /= w;  eps /= w d
///   the blocks' matrices:  deviation /= sqrt(w);  rate /= w;  weight decay *= w
class Parametrisation {
 public:
  Parametrisation(const Section& options, int64_t width, int64_t layers, int64_t head_size);

  bool is_standard() const { return is_standard_; }

  /// Declares a weight with the Scaling that its place in the model calls for.
  Weight declare(ModelSetup& setup, const std::string& name, const std::vector<int64_t>& shape,
                 const Init& init, int block) const;

  /// For the matrices of the blocks.
  Init matrix_init(double base_deviation) const;

  /// Adds a residual branch, whose last layer is `layer`, to `x`.
  Tensor add_branch(const Kernels& kernels, const Tensor& x, const Tensor& input, const Affine& layer,
                    const Dropout& dropout) const;

  /// The factor on the queries. The kernels already divide the scores by the root of the head size.
  double query_factor() const { return query_factor_; }

  /// The input of the output layer, scaled so that the logits are.
  Tensor for_logits(const Tensor& features) const;

 private:
  bool is_standard_;
  double width_ratio_ = 1;
  double depth_ratio_ = 1;
  double query_factor_ = 1;
};

}  // namespace skerry
