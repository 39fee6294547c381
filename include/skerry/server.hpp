#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "skerry/node.hpp"

namespace skerry {

/// A node that took part in a message to a server.
struct Sender {
  int node;
  int64_t bytes;      ///< what its part was billed
  int64_t staleness;  ///< the messages that the server has received since it last replied to this node
  Tensor values{};    ///< its own, if they came through Group::gather_via_master()
};

/// What reaches a server through Group::mean_via_master().
struct Message {
  Tensor mean;   ///< of the senders' values; what the server leaves here is its reply
  int64_t step;  ///< when it was sent
  std::vector<Sender> senders;

  /// Sets this step's entry of a series that the server has declared.
  std::function<void(Series series, double value)> record;

  bool is_measuring = false;  ///< no sender was billed, so it adds to no staleness
};

/// The one party of a stage that is not a node, such as DiLoCo's master. A stage gets one from
/// Setup::serve(). It runs on rank 0 with autograd off, lies at node 0's place on the network, and outlasts
/// any node's absence. Its constructor is given a Setup of its own, whose state and series belong to the
/// server.
class Server {
 public:
  virtual ~Server() = default;

  virtual void receive(const Message& message) = 0;
};

}  // namespace skerry
