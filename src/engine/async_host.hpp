#pragma once

#include <map>
#include <vector>

#include "engine/peer_models.hpp"
#include "engine/server_host.hpp"

namespace skerry {

/// Holds the weights of an asynchronous run's servers on rank 0, applies their rules, and keeps their books.
class AsyncHost {
 public:
  /// `context` has the rules, which `servers` applies.
  AsyncHost(const RunSpec& spec, const StageContext& context, ServerHost& servers, const ModelState& initial,
            at::Device device, int64_t start_ns);

  NamedState& state() { return state_; }

  /// The global server's. Its buffers are the mean of those that each node has sent last.
  const ModelState& model() const { return model_; }

  /// Of the global server. Under a quorum, each is of one fragment.
  int64_t updates() const { return updates_of(global_server); }

  /// Room for a message from another rank.
  const ModelState& inbox() const { return inbox_; }

  /// Applies a node's arrival.
  void receive(const Event& event, const ModelState& message);

  /// What the node's server replies with. It lies in the server's own memory.
  ModelState reply_to(const Event& reply);

  /// Where the run's model is the mean of the live nodes', this brings it up to date.
  void end_step(const std::vector<bool>& live);

  /// Applies an event between a region's server and the global one.
  void relay(const Event& event);

  /// Under a quorum: a packed copy of a fragment.
  ModelState fragment(int number) const {
    return packed_fragment(spec_->strategy.server->fragments, number, model_);
  }

  /// Keeps a node's fragment for the turn that follows, and makes that turn's step.
  void collect(const Event& contribution, const ModelState& packed);
  void take_turn(const Event& event);

  /// The arrivals since the last call.
  std::vector<Applied> take_arrivals() { return std::exchange(arrivals_, {}); }

 private:
  struct Region {
    Tensor weights;
    Tensor anchor;   // its weights after the last merge
    Tensor message;  // on its way to the global server, or back
  };

  int server_of(int node) const { return regions_.empty() ? global_server : spec_->network.region_of(node); }
  const Tensor& weights_of(int server) const;
  int64_t& updates_of(int server) const;
  int64_t& downloaded_at(int party) const;
  void apply(int server, const Tensor& weights, int party, const Event& event, const Tensor& values);
  void average_buffers(int node, const ModelState& message);

  const RunSpec* spec_;
  const std::map<int, std::unique_ptr<AsyncServer>>* rules_;
  ServerHost* servers_;
  int64_t start_ns_;
  NamedState state_;
  ModelState model_;
  ModelState inbox_;
  ModelState sent_buffers_;  // a row for each node
  std::map<int, Region> regions_;
  std::optional<PeerModels> peers_;
  Tensor has_sent_;    // on the CPU, like the next two
  Tensor updates_;     // of each server
  Tensor downloaded_;  // its server's updates at the last reply to each node, and then to each region
  std::vector<Applied> arrivals_;
  std::vector<Contribution> collected_;
};

}  // namespace skerry
