#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <queue>
#include <tuple>
#include <vector>

#include "network/membership.hpp"
#include "network/network.hpp"
#include "network/time_spent.hpp"
#include "network/traffic.hpp"

namespace skerry {

/// The bytes of one fragment's messages.
struct FragmentBytes {
  int64_t upload = 0;
  int64_t download = 0;
  int64_t whole = 0;  ///< with no codec
};

/// How a server takes fragments of the weights from nodes that never wait.
struct Quorum {
  int size = 1;
  int64_t period = 1;               ///< updates from one turn of a fragment to its next
  std::optional<double> grace_s{};  ///< by default, one step of the fastest node
  std::vector<FragmentBytes> fragments{};
};

/// Whom nodes may pair up with.
struct Pairing {
  std::vector<std::vector<int>> neighbours;  ///< of each node; all others if this is empty
  Key key;
};

inline constexpr int no_partner = -1;

/// How the nodes of an asynchronous strategy take turns with their server.
struct Pace {
  int64_t every = 1;  ///< updates in a round
  double grace_s = 0;
  bool is_dynamic = false;  ///< a slower node makes fewer updates
  bool rounds_up = false;   ///< their number
  int64_t upload_bytes = 0;
  int64_t download_bytes = 0;
  int64_t relay_bytes = 0;  ///< each way, between a region's server and the global one
  int64_t relay_every = 0;  ///< arrivals after which a region's server sends on; 0 where regions have none
  bool counts_when_relayed =
      false;  ///< an update counts once a region's server has brought it to the global one
  bool counts_batches_by_client = false;  ///< and not by the seat that a sampled client has
  std::vector<int64_t> batches{};         ///< of each node
  StageWork work{};                       ///< for an upload and its reply
  std::optional<Quorum> quorum{};         ///< a round is then one update, and only the fragments are sent
  std::optional<Pairing> pairing{};       ///< the nodes then send to each other, and to no server
};

/// What one node does from a reply to its next arrival.
struct Round {
  /// How many replies the node had received when this round began. It identifies the round.
  int64_t replies = 0;
  int64_t first_update = 0;  ///< in the node's own count, which keys its batches and its randomness
  int64_t first_step = 0;    ///< of the schedule
  int64_t updates = 0;
  int64_t replied_ns = 0;
  int64_t started_ns = 0;
  int64_t sent_ns = 0;
  int client = 0;           ///< the node itself, unless clients are sampled
  int64_t first_batch = 0;  ///< in the client's own count
};

/// Something that moves or changes weights.
struct Event {
  enum class Kind : uint8_t {
    report,   ///< a node's round is about to arrive; the reports of one moment come before its arrivals
    arrival,  ///< its server applies it
    reply,    ///< a server gives its weights to a node
    relay,    ///< a region's server sends its change; this and the next three name a region
    relay_arrival,
    relay_reply,
    merge,         ///< the global weights reach the region's server
    count,         ///< a node's update counts, and it goes on; this and all below are for a quorum
    pull,          ///< a node sends a fragment as it has it now
    contribution,  ///< the server uses that in the turn that follows
    turn,          ///< the server steps on a fragment; this names no node
    offer,         ///< it sends the fragment to a node
    take,          ///< the node overwrites its own
  };

  Kind kind;
  int who;
  int64_t step;  ///< the run's: step s ends with the event that brings the counted updates to s per node
  int64_t time_ns;
  /// Of an arrival or a turn, its number at that server or fragment, from 1. Of a report, that of its moment.
  /// Of a contribution, its staleness.
  int64_t number;
  Round round{};         ///< of a report, an arrival, a reply or their like
  int64_t counted = 0;   ///< the updates that count from this arrival or relay_arrival on
  int64_t examples = 0;  ///< in those updates
  int64_t bytes = 0;     ///< that a node uploads
  int fragment = 0;
  bool is_for_replacement = false;  ///< a reply, an offer or a take for a node that has no state of its own
  int partner = no_partner;  ///< in pairs: that of an arrival, or the source of a returning node's reply
};

/// Says what happens when, in a run whose nodes go at their own pace. Times follow from the network alone, so
/// every rank works them out for itself, and a resumed run replays them. Each protocol is a subclass.
class Scheduler {
 public:
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  virtual ~Scheduler() = default;

  /// Goes on to the next moment that has events, and returns them in order.
  std::vector<Event> advance();

  int64_t now_ns() const { return now_ns_; }

  /// The updates that count so far per node, rounded down.
  int64_t steps() const { return counted_ / network_->seats(); }

  /// The same for all updates that nodes have delivered. The learning rate and the failures follow this,
  /// which runs ahead of steps() while regions' servers hold updates back.
  int64_t received_steps() const { return received_ / network_->seats(); }

  /// Up to now.
  TimeSpent spent(int node) const;

  /// The messages that have set out since the last call.
  Traffic take_traffic();

  const Membership& membership() const { return membership_; }

 protected:
  using Share = int64_t TimeSpent::*;
  using Timer = std::tuple<int64_t, int, int64_t>;  // the time, the node, and its absences so far
  using Timers = std::priority_queue<Timer, std::vector<Timer>, std::greater<>>;

  /// All nodes start at time 0, after `first_step`.
  Scheduler(const Network& network, Pace pace, Membership membership, int64_t first_step);

  bool is_live(int node) const { return membership_.live()[node]; }
  bool is_absent(int node) const { return nodes_[node].doing == &TimeSpent::absent_ns; }

  /// How often the node has left. Whatever it had under way before the latest time is void.
  int64_t absences(int node) const { return nodes_[node].absences; }

  int64_t batch(int node) const { return pace_.batches.empty() ? 0 : pace_.batches[node]; }

  /// The nodes whose time has come, unless they have left since.
  std::vector<int> take_due(Timers& timers) const;

  /// Starts a flow, which ends once the software has handled it too.
  void transmit(int64_t id, const Route& route, Traffic::End from, Traffic::End to, int64_t bytes,
                const StageWork& work = {});

  Traffic::End at_server(int server) const { return {network_->region_of_server(server)}; }

  /// Goes on to this time, or to an earlier one at which a node fails or comes back.
  void go_to(int64_t time_ns);

  /// From now on the node's time goes to this share.
  void turn_to(int node, Share share);

  Event& emit(Event::Kind kind, int who, int64_t number = 0, const Round& round = {});

  /// Has these updates count toward the steps from the latest event on.
  void count(int64_t updates, int64_t examples);

  /// Has the nodes leave and come back as the time and the updates that have been received say.
  void follow_membership();

  const Network* network_;
  Pace pace_;
  Flows flows_;
  int64_t now_ns_ = 0;
  int64_t step_ = 0;  // of the events that are being made
  int64_t received_;

 private:
  struct NodeTime {
    int64_t absences = 0;
    TimeSpent spent{};
    Share doing = &TimeSpent::absent_ns;
    int64_t since_ns = 0;
  };

  /// Sets now_ns_ to the next time at which anything happens, and does all of that.
  virtual void play_next_moment() = 0;
  virtual void leave(int node) = 0;
  virtual void come_back(int node) = 0;

  void dismiss_absent();

  Membership membership_;
  int64_t membership_step_;
  std::vector<NodeTime> nodes_;
  std::vector<Event> events_;
  int64_t counted_;
  int64_t fruitless_absences_ = 0;  // since an update last counted
  Traffic traffic_;
};

}  // namespace skerry
