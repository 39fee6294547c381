#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "skerry/tensor.hpp"

namespace skerry {

/// How the nodes take turns with the server that holds the model. The stage's option `protocol` chooses it.
enum class ProtocolKind : uint8_t {
  arrivals,  ///< each node goes at its own pace, and the server takes each round as it arrives
  lockstep,  ///< all nodes end a round together, and the server takes the mean from an all-reduce
  cohort,    ///< the server draws clients for each round, and takes the mean of those that report
  quorum,    ///< no node ever waits, and the server pulls one fragment at a time from those that are ready

  /// Each node has weights of its own, which take its arrivals, and then averages those with a neighbour's.
  /// The run's model is their mean. Only a stage that is made for this has it, and it then has no other.
  pairs,
};

/// The defaults for the rounds of a strategy with such a server. In a round, a node makes some updates, sends
/// the result, and starts again from the weights in the reply.
struct AsyncRounds {
  int64_t every = 50;          ///< the updates in a round
  bool sends_weights = false;  ///< in place of their change
  bool is_dynamic = false;     ///< whether slower nodes make fewer updates
  bool rounds_up = false;      ///< how the number of their updates is rounded
  ProtocolKind protocol = ProtocolKind::arrivals;
  int64_t fragments = 1;                       ///< under a quorum, each with a rule of its own
  std::string merge = "mean";                  ///< the merge rule under that protocol
  std::vector<std::vector<int>> neighbours{};  ///< of each node, in pairs; all others if this is empty
};

/// One sender's part in an arrival.
struct Contribution {
  int sender;         ///< a node, or a region
  double weight;      ///< its share of the arrival's values; the shares add up to 1
  int64_t updates;    ///< that a node has made in this round; 0 from a region
  int64_t staleness;  ///< this server's updates since it last replied to the sender
  Tensor values{};    ///< this sender's own, under a quorum or a merge rule that needs it
};

/// What reaches a server: one node's round, one change of a region's server, or the mean of several rounds.
struct Arrival {
  Tensor values;    ///< the weights that the senders started from, less their final ones; or those final ones
  int sender;       ///< that of the first contribution
  int64_t number;   ///< among this server's arrivals, from 1
  int64_t updates;  ///< the most of any contribution
  int64_t staleness;  ///< the most of any contribution
  int64_t step;       ///< of the run
  double time_s;      ///< simulated; NaN where the run can be retimed, so that no rule may depend on it
  std::vector<Contribution> contributions{};

  /// Fills in the sender, the updates and the staleness from one or more contributions.
  static Arrival of(Tensor values, std::vector<Contribution> contributions, int64_t number, int64_t step,
                    double time_s);
};

/// The rule of a server that holds the model. It serves under every protocol, not only asynchronously. It
/// runs on rank 0 with autograd off. Its constructor is given a Setup of its own, whose state and series
/// belong to the server.
class AsyncServer {
 public:
  virtual ~AsyncServer() = default;

  /// Changes the server's flat weights in place. Returns whether this counts as an update, for staleness.
  virtual bool receive(const Tensor& weights, const Arrival& arrival) = 0;

  /// Under a quorum: how much a sender counts, in any unit. `part.weight` is its number of examples.
  virtual double weight_of(const Contribution& part) const { return part.weight; }

  /// For a region's server: takes in the weights with which the global server has replied.
  virtual void merge(const Tensor& weights, const Tensor& global) { weights.copy_(global); }
};

}  // namespace skerry
