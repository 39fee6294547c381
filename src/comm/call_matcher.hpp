#pragma once

#include <exception>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "comm/channel.hpp"
#include "comm/collectives.hpp"
#include "comm/fiber.hpp"
#include "comm/placement.hpp"

namespace skerry {

class CommunicatorCache;

/// Runs the stages of this rank's nodes and resolves their collective calls.
///
/// When none of a rank's nodes can go on, it joins an exchange: all ranks trade descriptions of the calls
/// that their nodes wait in, then run the complete ones in the same order. A rank whose nodes made no call
/// goes straight on to its next step, and learns of any trouble in its next exchange.
class CallMatcher {
 public:
  struct Settings {
    Placement placement;
    at::Device device = at::kCPU;
    std::vector<std::string> stage_names;

    /// Called on rank 0 between the all-reduce and the broadcast of a mean_via_master, with each member's
    /// bytes. For a gather_via_master it gets the members' values as rows, and has to form their mean.
    std::function<void(const Call& call, const Tensor& mean, const std::vector<int64_t>& bytes,
                       const Tensor& rows)>
        serve{};

    size_t communicator_capacity = 256;
  };

  CallMatcher(Collectives& collectives, Settings settings);
  CallMatcher(const CallMatcher&) = delete;
  CallMatcher& operator=(const CallMatcher&) = delete;
  ~CallMatcher();

  void begin_step(int64_t step) { step_ = step; }

  /// Runs a node's stages until they end or wait in a call.
  void start(int node, const std::function<void()>& stages);

  /// Returns when all that was started on this rank has ended.
  void finish();

  /// Returns when all ranks have come here, so that they can use the world for other things.
  void meet();

  struct Reply {
    std::shared_ptr<Gathered> gathered;  ///< null unless the call was a gather or an exchange
    bool is_free = false;                ///< no member billed any bytes
  };

  /// For the stages of `node`, which bills `bytes`: waits for the call to be run. The first member of a call
  /// that is requantised gives the function for that.
  Reply call(int node, Call call, const Tensor& values, int64_t bytes,
             std::function<void(const Tensor&)> requantise = {}, std::vector<int> targets = {});

 private:
  struct PendingCall {
    std::optional<Call> call;
    Tensor values;
    int64_t bytes = 0;
    std::function<void(const Tensor&)> requantise{};
    std::vector<int> targets{};
    std::optional<Reply> reply{};
  };

  bool run_exchange();
  void run(const Call& call, const std::vector<int>& ranks, const std::vector<int64_t>& bytes);
  void send_messages(const Call& call, const std::vector<int>& ranks, const Waiters& all);
  void requantise(const Call& call, const Communicator* communicator, const Tensor& result, int first_place);
  void serve(const Call& call, const Communicator* communicator, const Tensor& mean,
             const std::vector<int64_t>& bytes, const Tensor& rows = {});
  Tensor gather_on_root(const Call& call, const Communicator* communicator, const std::vector<int>& ranks);
  bool is_here(int node) const { return settings_.placement.rank_of(node) == world_->rank(); }
  int place_of(int node, const std::vector<int>& ranks) const;
  std::vector<int> ranks_of(const Call& call) const;
  Report report() const;
  bool anyone_waits() const;

  const World* world_;
  Transport* transport_;
  Settings settings_;
  std::unique_ptr<CommunicatorCache> communicators_;
  int first_node_;
  int64_t step_ = 0;
  std::exception_ptr deferred_error_;
  std::vector<PendingCall> calls_;
  std::vector<Fiber> fibers_;  // none where the rank has one node, whose stages run inline
};

}  // namespace skerry
