#include "spec/lockstep_sync.hpp"

#include <cmath>

#include "spec/merging_server.hpp"

namespace skerry {
namespace {

struct LockstepMessages {
  Period period;
  NodeWeights batches;
  bool are_changes;         // and not the nodes' weights
  bool rule_takes_weights;  // and not their change
  bool are_free;            // a codec bills 0 bytes, which makes every message look like a measuring call
};

// Holds the weights, and turns each mean into an arrival for the rule.
class LockstepMaster final : public Server {
 public:
  LockstepMaster(Setup& setup, const Setup::AsyncServerFactory& make_rule, LockstepMessages messages,
                 const MergeChoice& merge)
      : messages_(std::move(messages)),
        syncs_before_start_(messages_.period.count_until(setup.state_start())),
        weights_(setup.state("master", Scope::master, setup.initial_params())),
        rule_(with_merge_rule(make_rule(setup), setup, merge, messages_.rule_takes_weights)) {
    setup.master(Scope::master, [this] { return weights_; });
  }

  void receive(const Message& message) override {
    if (!message.is_measuring || messages_.are_free) rule_->receive(weights_, arrival_of(message));
    message.mean.copy_(weights_);
  }

 private:
  // No contribution is stale, since a node that returns from an absence fetches the latest weights.
  Arrival arrival_of(const Message& message) const {
    const auto for_rule = [&](Tensor values) {  // in the same memory
      const bool is_other_form = messages_.are_changes == messages_.rule_takes_weights;
      return values.defined() && is_other_form ? at::sub_out(values, weights_, values) : values;
    };
    double total = 0;
    for (const Sender& sender : message.senders) total += messages_.batches.of(sender.node);
    std::vector<Contribution> contributions;
    contributions.reserve(message.senders.size());
    for (const Sender& sender : message.senders)
      contributions.push_back({sender.node, messages_.batches.of(sender.node) / total,
                               messages_.period.every(), 0, for_rule(sender.values)});
    return Arrival::of(for_rule(message.mean), std::move(contributions),
                       messages_.period.count_until(message.step) - syncs_before_start_, message.step, NAN);
  }

  LockstepMessages messages_;
  int64_t syncs_before_start_;
  Tensor weights_;
  std::unique_ptr<AsyncServer> rule_;
};

}  // namespace

LockstepSync::LockstepSync(Setup& setup, const AsyncRounds& rounds,
                           const Setup::AsyncServerFactory& make_rule, const MergeChoice& merge,
                           const NodeWeights& batches)
    : period_(setup.options(), rounds.every),
      gathers_(merge.needs_rows()),
      has_corrupt_nodes_(setup.has_corrupt_nodes()),
      compressor_(setup, merge),
      anchor_(compressor_.is_on() ? setup.state("anchor", Scope::replicated, setup.initial_params())
                                  : Tensor()),
      measures_(setup) {
  setup.serve<LockstepMaster>(make_rule,
                              LockstepMessages{period_, batches, compressor_.is_on(), rounds.sends_weights,
                                               compressor_.billing().bytes == 0},
                              merge);
  if (has_corrupt_nodes_) setup.scratch({.held = 4 * setup.layout().size()});
  setup.forecast({.at = period_, .billing = compressor_.billing(), .via_master = true});
}

void LockstepSync::step(Node& node) {
  if (!period_.ends_at(node.step())) return;
  measures_.record(node, measures_.wants_change() ? master_weights(node) - node.params() : Tensor());
  const Tensor& message = node.params();
  Billing billing = compressor_.billing();
  if (compressor_.is_on()) {
    compressor_.apply(message.neg_().add_(anchor_));
  } else if (has_corrupt_nodes_) {
    billing.origin = master_weights(node);
  }
  if (gathers_) {
    node.world().gather_via_master(message, billing);
  } else {
    node.world().mean_via_master(message, billing);
  }
  if (compressor_.is_on()) anchor_.copy_(message);
}

// The master answers a measuring call with its weights.
Tensor LockstepSync::master_weights(Node& node) const {
  if (compressor_.is_on()) return anchor_;
  Tensor master = at::zeros_like(node.params());
  node.world().mean_via_master(master, Billing::measuring());
  return master;
}

}  // namespace skerry
