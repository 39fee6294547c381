#pragma once

#include <vector>

#include "skerry/layout.hpp"
#include "skerry/model.hpp"

namespace skerry {

struct ModelLayout {
  Layout params;
  Layout statistics;  ///< the buffers of real numbers
  Layout counters;    ///< and those of integers

  int64_t buffer_bytes() const { return 4 * statistics.size() + 8 * counters.size(); }
  int64_t bytes() const { return 4 * params.size() + buffer_bytes(); }
};

/// All that makes one model differ from another, as flat tensors of float32, float32 and int64.
struct ModelState {
  Tensor params;
  Tensor statistics;
  Tensor counters;

  bool operator==(const ModelState& other) const {
    return at::equal(params, other.params) &&
           at::equal(statistics.view(at::kInt), other.statistics.view(at::kInt)) &&
           at::equal(counters, other.counters);
  }

  /// Those of the three that have any values.
  std::vector<Tensor> parts() const {
    std::vector<Tensor> all{params, statistics, counters};
    std::erase_if(all, [](const Tensor& part) { return part.numel() == 0; });
    return all;
  }

  /// In place.
  void assign(const ModelState& other) const {
    params.copy_(other.params);
    assign_buffers(other);
  }

  void assign_buffers(const ModelState& other) const {
    if (statistics.numel() > 0) statistics.copy_(other.statistics);
    if (counters.numel() > 0) counters.copy_(other.counters);
  }

  ModelState empty_like() const {
    return {at::empty_like(params), at::empty_like(statistics), at::empty_like(counters)};
  }

  /// Shares the tensors that are there already.
  ModelState to(at::Device device) const {
    return {params.to(device), statistics.to(device), counters.to(device)};
  }
};

/// A packed copy of one fragment of the weights. The first fragment also has the model's own buffers.
ModelState packed_fragment(const std::vector<Selection>& fragments, int fragment, const ModelState& whole);

ModelTensors views_of(const ModelLayout& layout, const ModelState& state);

/// One node's terms in the sums that give the mean of `count` nodes' buffers. Those sums cannot overflow.
/// `weight` is the node's in the mean of the statistics.
ModelState buffer_terms(const ModelState& state, int count, double weight = 1);

/// Sets a node's buffers to the mean, given those sums.
void set_buffers_to_mean(const ModelState& state, const ModelState& sums, int count);

/// Averages buffers over `count` nodes, given a function that sums a tensor over them in place. Integers
/// are rounded down, and entries that are not finite, as in an attention mask, stay as they are.
void average_buffers(const ModelState& state, int count, double weight,
                     const std::function<void(const Tensor&)>& sum);

/// Sets a node's buffers to the mean of several nodes', which are the rows of these.
void set_buffers_to_mean_of_rows(const ModelState& state, const Tensor& statistics, const Tensor& counters);

/// One node's model: flat buffers, and autograd leaves that are views into them.
class Replica {
 public:
  Replica(const ModelLayout& layout, const ModelState& initial, at::Device device);

  const ModelState& state() const { return state_; }
  const Tensor& params() const { return state_.params; }
  const Tensor& grads() const { return grads_; }

  /// For each weight, a number that changes when autograd adds to its gradient.
  std::vector<int64_t> grad_versions() const;

  /// Changes that number, for a gradient that has come from another rank.
  void mark_reached(size_t weight) const {
    tensors_.weights[weight].grad().unsafeGetTensorImpl()->bump_version();
  }

  /// A backward pass through these adds to grads().
  const ModelTensors& tensors() const { return tensors_; }

 private:
  ModelState state_;
  Tensor grads_;
  ModelTensors tensors_;
};

}  // namespace skerry
