#pragma once

#include <functional>
#include <map>
#include <vector>

#include "data/batch_source.hpp"
#include "network/failure_settings.hpp"
#include "network/network.hpp"

namespace skerry {

/// What failures.corrupt makes some nodes do. Where clients are sampled, it names those.
class Corruption {
 public:
  /// Changes a float32 message in place. It is empty for an honest node.
  using Tamper = std::function<void(const Tensor& change)>;

  /// Throws InputError.
  Corruption(const FailureSettings& failures, const Network& network, const BatchSource& batches);

  bool changes_messages() const { return !faults_.empty(); }
  bool changes_labels() const { return !mislabelled_.empty(); }
  bool changes_messages_of(int node) const { return faults_.contains(node); }

  /// Any noise comes from `key`.
  Tamper tamper(int node, const Key& key) const;

  /// The targets that this node trains on.
  Tensor labels(int node, const Tensor& targets) const;

 private:
  // The message is scaled, and then gets noise of that many times its root mean square.
  struct Fault {
    double scale = 1;
    double noise = 0;
  };

  std::map<int, std::vector<Fault>> faults_;
  std::set<int> mislabelled_;
  int64_t labels_;
};

}  // namespace skerry
