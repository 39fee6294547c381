#pragma once

#include <memory>
#include <vector>

#include "comm/world.hpp"
#include "skerry/tensor.hpp"

namespace skerry {

class Transport;

struct TransportSettings {
  bool exact = false;         ///< see run.reduce
  bool device_aware = false;  ///< see run.cuda-aware
};

/// Collectives of all ranks on flat tensors, for the engine's own use between steps. Like a World's calls,
/// each throws SharedError if a rank has failed.
class Collectives {
 public:
  Collectives(const World& world, TransportSettings settings);
  Collectives(const Collectives&) = delete;
  Collectives& operator=(const Collectives&) = delete;
  ~Collectives();

  const World& world() const { return *world_; }

  bool is_exact() const { return is_exact_; }

  /// out = (the sum of all `terms` parts, of which this rank has `parts`) / divisor
  void sum(const std::vector<Tensor>& parts, int terms, int divisor, const Tensor& out);

  void broadcast(const Tensor& values, int root);

  /// Copies values from one rank to another. Only those two call this, and it cannot hear of a failed rank,
  /// so nothing that may throw must lie between it and the world's last barrier.
  void move(const Tensor& values, int from, int to);

  /// Sends consecutive runs of float32 values to each rank in turn, and returns what the ranks sent here, on
  /// the same device.
  Tensor all_to_all(const Tensor& values, const std::vector<int>& send_counts,
                    const std::vector<int>& receive_counts);

  /// Rank 0 gets every rank's float64 values as the rows of a CPU tensor. The others get no rows.
  Tensor gather_on_root(const Tensor& values);

 private:
  friend class CallMatcher;

  /// The communicator, once it is certain that every rank is about to use it.
  const Communicator& checked_communicator() const;

  const World* world_;
  bool is_exact_;
  std::unique_ptr<Transport> transport_;
};

}  // namespace skerry
