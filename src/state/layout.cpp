#include "skerry/layout.hpp"

#include <algorithm>
#include <utility>

#include "skerry/error.hpp"

namespace skerry {

void Layout::add(std::string name, std::vector<int64_t> shape, int block, const Scaling& scaling) {
  double count = 1;
  for (const int64_t side : shape) count *= static_cast<double>(side);
  if (count + static_cast<double>(size()) > 0x1p50) {
    throw InputError("the model has over 10^15 weights at ", name, "; choose a smaller one");
  }
  const int64_t offset = size();
  slots_.push_back({std::move(name), std::move(shape), offset, static_cast<int64_t>(count), block, scaling});
}

bool Layout::is_scaled() const {
  return std::ranges::any_of(slots_, [](const Slot& slot) { return slot.scaling != Scaling(); });
}

Selection::Selection(const Layout& whole, const std::function<bool(const Slot&)>& chosen) {
  std::ranges::copy_if(whole.slots(), std::back_inserter(sources_), chosen);
  for (const Slot& slot : sources_) layout_.add(slot.name, slot.shape, slot.block, slot.scaling);
}

Tensor Selection::gather(const Tensor& flat) const {
  std::vector<Tensor> pieces{flat.narrow(0, 0, 0)};
  for (const Slot& slot : sources_) pieces.push_back(flat.narrow(0, slot.offset, slot.size));
  return at::cat(pieces);
}

void Selection::scatter(const Tensor& packed, const Tensor& flat) const {
  for (size_t i = 0; i < sources_.size(); ++i) sources_[i].view(flat).copy_(layout_.slots()[i].view(packed));
}

}  // namespace skerry
