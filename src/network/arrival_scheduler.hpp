#pragma once

#include <cmath>
#include <map>

#include "network/population.hpp"
#include "network/scheduler.hpp"

namespace skerry {

/// The protocol in which a node uploads each round as it ends, and waits for its server's reply.
class ArrivalScheduler final : public Scheduler {
 public:
  /// With a `population`, each round goes to another client. Throws InputError if a server cannot be reached.
  ArrivalScheduler(const Network& network, const Pace& pace, Membership membership, int64_t first_step,
                   const Population* population = nullptr);

 private:
  struct Work {
    int64_t updates = 0;
    int64_t examples = 0;
  };

  // Nodes come first, and then regions, as the senders to the global server.
  struct Party {
    Route up;
    Route down;
    Round round{};
    bool is_replacement = false;  // until its first reply
    int64_t dropouts = 0;         // of the clients in a node's seat
    int64_t arrivals = 0;         // at a region's server, here and below
    int64_t arrivals_at_merge = 0;
    Work waiting{};  // that has arrived since its last relay
    Work relayed{};  // that its last relay carries
  };

  void play_next_moment() override;
  void leave(int node) override { std::erase(arrived_, node); }
  void come_back(int node) override;

  int server_of(int node) const { return pace_.relay_every > 0 ? network_->region_of(node) : global_server; }
  int64_t absences_of(int party) const { return party < network_->seats() ? absences(party) : 0; }
  void seat(int node, int client);
  void send(int party, bool is_upload);
  void start_round(int node);
  void settle();
  void land(int64_t flow, std::vector<int>& relays);
  void arrive(int node);
  void reply(int node);

  const Population* population_;
  int64_t first_received_;
  std::map<int, int64_t> client_updates_;  // that have arrived
  std::set<int> seated_;                   // clients
  double least_slowdown_ = INFINITY;
  std::vector<Party> parties_;
  Timers computing_;
  Timers replies_;
  std::vector<int> arrived_;
  int64_t moments_ = 0;
  int64_t global_arrivals_ = 0;
};

}  // namespace skerry
