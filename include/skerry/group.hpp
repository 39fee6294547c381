#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "skerry/tensor.hpp"

namespace skerry {

class Channel;

/// What a call would cost on a real network, where that is not what the tensor suggests. It changes
/// comm/bytes and the simulated clock. A call for which every member bills 0 bytes only measures: it takes no
/// time, is no sync, and leaves the model's buffers alone.
struct Billing {
  std::optional<int64_t> bytes{};  ///< in place of the tensor's size, such as after a codec
  bool as_gather = false;          ///< the messages cannot be added up on their way

  /// Steps until the result is needed. It is there at once, so the stage must hold it back that long; the
  /// node computes meanwhile, and waits only for what is left.
  int64_t overlap = 0;

  /// The values are gradients, which a real system sends while the backward pass is still making them.
  bool during_backward = false;

  /// Rounds a flat sum or mean in place, so that it fits in `bytes` on its way back to the members. Only the
  /// first member's function runs, and all members get its result. A gather and a group of one do without.
  std::function<void(const Tensor&)> requantise{};

  /// A node of failures.corrupt changes the real numbers that it sends. If they are weights, this gives those
  /// that it started from, and it then changes only the difference.
  Tensor origin{};

  /// Even such a node sends these values as they are, since they are no gradient and no change of the
  /// weights.
  bool stays_intact = false;

  /// For a call that only measures.
  static Billing measuring() { return {.bytes = 0}; }
};

/// For each of some nodes in turn, the nodes that it sends to.
using Targets = std::vector<std::vector<int>>;

/// What a node has got in an exchange.
struct Received {
  std::vector<int> senders;  ///< ascending
  Tensor values;             ///< theirs, stacked along a new first dimension
};

/// Some nodes, as seen from one of them. Every member must make the same call in the same step and stage,
/// on a tensor of the same size and type; anything else ends the run with a message that says who waits
/// for what. A call returns when its result is there, and counts the tensor's size in comm/bytes unless it
/// does not leave the node.
class Group {
 public:
  /// Stages get groups from Node::world() and Node::group().
  Group(Channel& channel, int self, std::vector<int> members);

  /// Node numbers, ascending.
  const std::vector<int>& members() const { return members_; }
  int size() const { return static_cast<int>(members_.size()); }

  /// This node's place in members().
  int index() const;

  /// How much a member counts in this group's means: its batch over the members' mean batch. It is exactly 1
  /// unless data.batch differs between nodes.
  double weight(int node) const;

  /// Replaces a float32 or int64 tensor with its sum over the members.
  void sum(const Tensor& values, const Billing& billing = {}) const;

  /// Replaces a float32 tensor with its mean over the members, each with its weight().
  void mean(const Tensor& values, const Billing& billing = {}) const;

  /// Like mean(), but the stage's server gets to change the mean before the members receive it.
  void mean_via_master(const Tensor& values, const Billing& billing = {}) const;

  /// The same, where the server also sees each member's own values. It is billed as a gather.
  void gather_via_master(const Tensor& values, const Billing& billing = {}) const;

  /// Replaces a tensor of any type with that of node `source`, who alone pays for it.
  void broadcast(const Tensor& values, int source, const Billing& billing = {}) const;

  /// The members' tensors, of any type, stacked along a new first dimension.
  Tensor gather(const Tensor& values, const Billing& billing = {}) const;

  /// combine(gather(values)), where `combine` must do the same on every member. It runs once per rank and not
  /// once per node, and must leave its argument as it is.
  Tensor gather_and_combine(const Tensor& values, const std::function<Tensor(const Tensor&)>& combine,
                            const Billing& billing = {}) const;

  /// Sends a tensor of any type to the members `targets`, and receives from all members that have named this
  /// one. The messages travel side by side, and on the clock a node waits only for its own. A node that names
  /// itself is ignored.
  Received exchange(const Tensor& values, std::vector<int> targets, const Billing& billing = {}) const;

  /// What the others would get of these values: the values themselves, or a corrupt node's copy. All calls do
  /// this by themselves, so it is only for values that a stage packs into integers.
  Tensor as_sent(const Tensor& values, const Billing& billing = {}) const;

 private:
  Tensor as_served(const Tensor& values, const Billing& billing) const;

  Channel* channel_;
  int self_;
  std::vector<int> members_;
};

}  // namespace skerry
