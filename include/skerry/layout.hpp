#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "skerry/tensor.hpp"

namespace skerry {

/// How a weight's training differs from that in a base model, whose settings the user gives. Each is a
/// factor.
struct Scaling {
  double step = 1;      ///< on the entries of an update
  double gradient = 1;  ///< on the entries of the gradient, which the model's arithmetic brings about
  double eps = 1;       ///< on what an optimizer adds to its denominator

  bool operator==(const Scaling&) const = default;
};

/// Where one weight lies in a flat buffer.
struct Slot {
  static constexpr int no_block = -1;

  std::string name;
  std::vector<int64_t> shape;
  int64_t offset = 0;
  int64_t size = 0;
  int block = no_block;  ///< the model's repeated layer that it belongs to
  Scaling scaling{};

  /// This weight's part of `flat`, in its own shape. Writing to it writes to `flat`.
  Tensor view(const Tensor& flat) const { return flat.narrow(0, offset, size).view(shape); }
};

/// A model's weights, end to end with no gaps. Tied weights appear once.
class Layout {
 public:
  void add(std::string name, std::vector<int64_t> shape, int block = Slot::no_block,
           const Scaling& scaling = {});
  void scale(size_t slot, const Scaling& scaling) { slots_.at(slot).scaling = scaling; }

  /// Whether any weight has another Scaling than the default.
  bool is_scaled() const;

  const std::vector<Slot>& slots() const { return slots_; }
  int64_t size() const { return slots_.empty() ? 0 : slots_.back().offset + slots_.back().size; }

 private:
  std::vector<Slot> slots_;
};

/// Some of a layout's weights, packed into a layout of their own.
class Selection {
 public:
  Selection(const Layout& whole, const std::function<bool(const Slot&)>& chosen);

  const Layout& layout() const { return layout_; }

  /// A packed copy of their part of a whole flat buffer, and the way back.
  Tensor gather(const Tensor& flat) const;
  void scatter(const Tensor& packed, const Tensor& flat) const;

 private:
  std::vector<Slot> sources_;
  Layout layout_;
};

}  // namespace skerry
