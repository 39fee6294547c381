#include "models/parametrisation.hpp"

#include <cmath>

namespace skerry {

Parametrisation::Parametrisation(const Section& options, int64_t width, int64_t layers, int64_t head_size)
    : is_standard_(options.choice("parametrisation", "standard", {"standard", "completep"},
                                  "completep lets one learning rate serve all widths and depths") ==
                   "standard") {
  const int64_t base_width = options.integer("base-width", 256, "the width at which completep scales nothing",
                                             Range::between(1, 1e6));
  const int64_t base_layers = options.integer("base-layers", 2, "the depth at which completep scales nothing",
                                              Range::between(1, 4096));
  options.used_only_if({"base-width", "base-layers"},
                       {!is_standard_, options.key("parametrisation"), "is completep"});
  if (is_standard_) return;
  width_ratio_ = static_cast<double>(width) / static_cast<double>(base_width);
  depth_ratio_ = static_cast<double>(layers) / static_cast<double>(base_layers);
  query_factor_ = 1 / std::sqrt(head_size);
}

// Each gradient passes through the factor on the logits, and one in a block also through that on its branch.
Weight Parametrisation::declare(ModelSetup& setup, const std::string& name, const std::vector<int64_t>& shape,
                                const Init& init, int block) const {
  const bool is_in_block = block != Slot::no_block;
  const Weight weight = setup.weight(name, shape, init, block);
  setup.scale(weight, {.step = is_in_block && shape.size() == 2 ? 1 / width_ratio_ : 1,
                       .gradient = 1 / (width_ratio_ * (is_in_block ? depth_ratio_ : 1)),
                       .eps = 1 / (width_ratio_ * depth_ratio_)});
  return weight;
}

Init Parametrisation::matrix_init(double base_deviation) const {
  return normal_init(base_deviation / std::sqrt(width_ratio_));
}

Tensor Parametrisation::add_branch(const Kernels& kernels, const Tensor& x, const Tensor& input,
                                   const Affine& layer, const Dropout& dropout) const {
  if (depth_ratio_ == 1) return kernels.add_linear(x, input, layer, dropout);
  const Tensor branch = dropout.rate > 0 ? kernels.add_linear(at::zeros_like(x), input, layer, dropout)
                                         : kernels.linear(input, layer);
  return x.add(branch, 1 / depth_ratio_);
}

Tensor Parametrisation::for_logits(const Tensor& features) const {
  return width_ratio_ == 1 ? features : features / width_ratio_;
}

}  // namespace skerry
