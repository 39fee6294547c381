#include <algorithm>
#include <map>
#include <utility>

#include "skerry/sparse.hpp"

namespace skerry {

Tiles::Tiles(const Layout& layout, int64_t largest_side) {
  const auto side_for = [&](int64_t length) {
    int64_t side = std::min(length, largest_side);
    while (length % side != 0) --side;
    return side;
  };
  std::map<std::pair<int64_t, int64_t>, Kind> by_shape;
  for (const Slot& slot : layout.slots()) {
    if (slot.size == 0) continue;
    const int64_t rows = slot.shape.size() < 2 ? 1 : slot.shape[0];
    const int64_t height = side_for(rows);
    const int64_t width = side_for(slot.size / rows);
    Kind& kind = by_shape.try_emplace({height, width}, Kind{height, width}).first->second;
    kind.slots.push_back({slot.name,
                          {rows / height, height, slot.size / rows / width, width},
                          slot.offset,
                          slot.size,
                          slot.block,
                          slot.scaling});
    kind.size += slot.size;
  }
  for (auto& [shape, kind] : by_shape) kinds_.push_back(std::move(kind));
}

std::vector<TopK::Chunks> Tiles::chunks() const {
  std::vector<TopK::Chunks> all;
  all.reserve(kinds_.size());
  for (const Kind& kind : kinds_)
    all.push_back({kind.size / (kind.height * kind.width), kind.height * kind.width});
  return all;
}

Tensor Tiles::cut(const Tensor& flat) const {
  Tensor tiled = at::empty_like(flat);
  for_each_weight(flat, tiled, [](const Tensor& weight, const Tensor& tiles, const Slot& /*slot*/) {
    tiles.copy_(weight);
  });
  return tiled;
}

void Tiles::add_to(const Tensor& flat, const Tensor& values, double factor) const {
  for_each_weight(flat, values, [&](const Tensor& weight, const Tensor& tiles, const Slot& /*slot*/) {
    weight.add_(tiles, factor);
  });
}

void Tiles::add_step_to(const Tensor& flat, const Tensor& values, double factor) const {
  for_each_weight(flat, values, [&](const Tensor& weight, const Tensor& tiles, const Slot& slot) {
    weight.add_(tiles, factor * slot.scaling.step);
  });
}

void Tiles::for_each_weight(
    const Tensor& flat, const Tensor& tiled,
    const std::function<void(const Tensor& weight, const Tensor& tiles, const Slot&)>& action) const {
  int64_t start = 0;
  for (const Kind& kind : kinds_) {
    for (const Slot& slot : kind.slots) {
      const Tensor weight = slot.view(flat).transpose(1, 2);
      action(weight, tiled.narrow(0, start, slot.size).view(weight.sizes()), slot);
      start += slot.size;
    }
  }
}

}  // namespace skerry
