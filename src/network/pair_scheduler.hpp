#pragma once

#include <deque>
#include <map>

#include "network/scheduler.hpp"

namespace skerry {

/// The protocol in which a node ends each round by swapping weights with a random neighbour, which goes on
/// computing meanwhile. A node is in one swap at a time, so the weights that travel are still its own when
/// they land. A node that returns from an absence first fetches a neighbour's.
class PairScheduler final : public Scheduler {
 public:
  PairScheduler(const Network& network, const Pace& pace, Membership membership, int64_t first_step);

 private:
  struct Peer {
    Round round{};
    bool has_model = true;  // or else it is away, or still has to fetch one
    int wanted = no_partner;
    int64_t swap = 0;  // the one that it is in, from 1
    int64_t draws = 0;
  };

  struct Swap {
    int caller;
    int partner;
    int flows;  // that are still on their way
  };

  void play_next_moment() override;
  void leave(int node) override;
  void come_back(int node) override { ask_for_partner(node); }

  void start_round(int node);
  void ask_for_partner(int node);
  int draw_partner(int node);
  void start_swaps();
  std::vector<Swap> take_ended();

  std::vector<Peer> peers_;
  Timers computing_;
  std::deque<int> waiting_;
  std::map<int64_t, Swap> swaps_;
  std::vector<Swap> lone_;  // of nodes that have found no neighbour
  int64_t started_ = 0;
  int64_t moments_ = 0;
  int64_t arrivals_ = 0;
};

}  // namespace skerry
