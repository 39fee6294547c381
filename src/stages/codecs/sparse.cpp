#include "skerry/sparse.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "skerry/device.hpp"

namespace skerry {

TopK::TopK(std::vector<Chunks> stretches, int64_t k)
    : TopK(std::move(stretches), [k](int64_t /*size*/) { return k; }) {}

TopK::TopK(std::vector<Chunks> stretches, std::function<int64_t(int64_t size)> k_for)
    : stretches_(std::move(stretches)), k_for_(std::move(k_for)) {
  std::erase_if(stretches_, [](const Chunks& chunks) { return chunks.count * chunks.size == 0; });
  for (const auto& [count, size] : stretches_) {
    const int64_t kept = count * std::min(k_for_(size), size);
    kept_ += kept;
    index_bits_ += kept * static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(size - 1)));
  }
}

TopK::TopK(int64_t size, int64_t chunk, int64_t k) : TopK({{size / chunk, chunk}, {1, size % chunk}}, k) {}

Sparse TopK::select(const Tensor& flat) const {
  std::vector<Tensor> indices;
  int64_t start = 0;
  for (const auto& [count, size] : stretches_) {
    const Tensor chunks = flat.narrow(0, start, count * size).view({count, size});
    const Tensor places =
        std::get<1>(chunks.abs().topk(std::min(k_for_(size), size), 1, /*largest=*/true, /*sorted=*/false));
    indices.push_back(
        (places + at::arange(start, start + count * size, size, places.options()).unsqueeze(1)).view(-1));
    start += count * size;
  }
  const Tensor all = at::cat(indices);
  return {all, flat.index_select(0, all)};
}

// An entry takes 12 bytes, and 16 more in its message. The table, its columns and their products take 48.
ScratchBytes scratch_of_merge(const TopK& top_k, int64_t size) {
  return {.working = 12 * size, .held = 28 * top_k.kept(), .gathered = 48 * top_k.kept()};
}

Tensor merge(const Group& group, const Sparse& own, int64_t size, const Billing& billing,
             const std::function<void(const Tensor&)>& finish, Divisor divisor) {
  const auto combine = [&](const Tensor& all) {
    const Tensor indices = all.select(1, 0).reshape(-1);
    const Tensor values = all.select(1, 1).to(at::kInt).view(at::kFloat).reshape(-1);
    Tensor merged = at::zeros({size}, values.options());
    std::vector<float> by_member;
    for (const int member : group.members()) by_member.push_back(static_cast<float>(group.weight(member)));
    const Tensor weights =
        upload(at::tensor(by_member), all.device()).unsqueeze(1).expand({-1, all.size(2)}).reshape(-1);
    const Tensor divisors = divisor == Divisor::senders
                                ? merged.index_add_(0, indices, weights).index_select(0, indices)
                                : at::full({}, group.size(), weights.options());
    merged.index_fill_(0, indices, 0).index_add_(0, indices, values * weights / divisors);
    if (finish) finish(merged);
    return merged;
  };
  // One message, so that latency is paid once: the values' bits ride beside the indices.
  return group.gather_and_combine(
      at::stack({own.indices, group.as_sent(own.values, billing).view(at::kInt).to(at::kLong)}), combine,
      billing);
}

}  // namespace skerry
