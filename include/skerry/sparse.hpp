#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "skerry/group.hpp"
#include "skerry/setup.hpp"

namespace skerry {

/// Some entries of a flat tensor.
struct Sparse {
  Tensor indices;
  Tensor values;
};

/// Picks the k largest magnitudes in each chunk of a flat tensor.
class TopK {
 public:
  /// A stretch of the tensor that is cut into equal chunks.
  struct Chunks {
    int64_t count;
    int64_t size;
  };

  /// The stretches lie end to end. k is capped at each chunk's size.
  TopK(std::vector<Chunks> stretches, int64_t k);

  /// The same, where k is a function of a chunk's size.
  TopK(std::vector<Chunks> stretches, std::function<int64_t(int64_t size)> k_for);

  /// For runs of `chunk` over `size` values, with a shorter one at the end.
  TopK(int64_t size, int64_t chunk, int64_t k);

  /// The entries come chunk by chunk.
  Sparse select(const Tensor& flat) const;

  int64_t kept() const { return kept_; }

  /// With as many bits for an index as its chunk needs.
  int64_t index_bytes() const { return (index_bits_ + 7) / 8; }

 private:
  std::vector<Chunks> stretches_;
  std::function<int64_t(int64_t size)> k_for_;
  int64_t kept_ = 0;
  int64_t index_bits_ = 0;
};

/// Cuts each weight into tiles, as a matrix whose rows are its first dimension. A vector is one row. A tile's
/// side is the largest divisor of the matrix's side that is at most `largest_side`.
///
/// In the tiled order, each tile's values lie together, then each weight's tiles, and then the weights whose
/// tiles have one shape.
class Tiles {
 public:
  /// The weights whose tiles have one shape.
  struct Kind {
    int64_t height;
    int64_t width;
    std::vector<Slot> slots{};  ///< shaped [tiles down, height, tiles across, width]
    int64_t size = 0;           ///< of all these weights
  };

  Tiles(const Layout& layout, int64_t largest_side);

  /// In the tiled order, like the next.
  const std::vector<Kind>& kinds() const { return kinds_; }
  std::vector<TopK::Chunks> chunks() const;

  /// A copy of a flat tensor in the tiled order.
  Tensor cut(const Tensor& flat) const;

  /// flat += factor * values, where `values` are in the tiled order.
  void add_to(const Tensor& flat, const Tensor& values, double factor) const;

  /// The same for a step of an optimizer, which each weight takes at its Scaling.
  void add_step_to(const Tensor& flat, const Tensor& values, double factor) const;

 private:
  void for_each_weight(
      const Tensor& flat, const Tensor& tiled,
      const std::function<void(const Tensor& weight, const Tensor& tiles, const Slot&)>& action) const;

  std::vector<Kind> kinds_;
};

/// Over whom merge() averages an entry.
enum class Divisor : uint8_t {
  senders,  ///< the members that sent it
  members,  ///< all members, as if the others had sent 0
};

/// Gathers the members' entries, and returns a flat tensor of `size` with their means. `finish` may then
/// change that in place. All of this is done once per rank.
Tensor merge(const Group& group, const Sparse& own, int64_t size, const Billing& billing,
             const std::function<void(const Tensor&)>& finish = {}, Divisor divisor = Divisor::senders);

/// What it takes to select from a tensor of `size` and to merge the result.
ScratchBytes scratch_of_merge(const TopK& top_k, int64_t size);

}  // namespace skerry
