#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "network/courses.hpp"
#include "network/pipeline_player.hpp"
#include "network/shared_links.hpp"
#include "network/time_spent.hpp"

namespace skerry {

/// What failures add to a step.
struct Hold {
  int64_t idle_ns = 0;      ///< before the step, for which no node is there
  int64_t pause_ns = 0;     ///< from its start, until the nodes have noticed a failure and can sync again
  bool is_awaited = false;  ///< a node that is left alone waits for that too, since it would have synced
};

/// Every node's simulated time: a pure function of the network and of the steps that it is given.
class Clock {
 public:
  /// `work` is that of each of the strategy's stages, and so are the `fragments`, which only a pipeline
  /// needs.
  explicit Clock(const Network& network, int64_t first_step = 0, std::vector<StageWork> work = {},
                 std::vector<std::vector<Fragment>> fragments = {});

  /// Goes on from a trunk's clock. Unless each node goes on as it was, they all start when the trunk's last
  /// one has got there, with the mean of its nodes' shares.
  void continue_from(const Clock& trunk, bool keeps_nodes);

  /// Has every node go on from there.
  void start_at(const TimeSpent& spent);

  /// Moves one node, and its messages, that much later, as if it had computed meanwhile.
  void delay(int node, int64_t nanoseconds);

  int nodes() const { return whole_->nodes(); }
  int64_t steps() const { return steps_; }
  int64_t latest_ns() const;

  /// Of a pipeline, this is the mean over its stages, up to the time of the latest.
  TimeSpent spent(int node) const { return stages_ == 1 ? nodes_[node].spent : mean_over_stages(node); }

  /// Of the latest step.
  const Traffic& traffic() const { return stages_ == 1 ? traffic_ : node_traffic_; }

  void add_step(const std::vector<bool>& live, const std::vector<Transfer>& transfers, const Hold& hold = {});

  /// How much later the latest clock would be after this transfer.
  int64_t cost_ns(const Transfer& transfer) const;

  /// The bytes that it would put on the wire.
  Traffic traffic_of(const Transfer& transfer) const;

 private:
  struct Flight {
    int64_t due_step;
    int64_t start_ns;
    int64_t end_ns;
  };
  struct NodeClock {
    TimeSpent spent;
    int64_t link_free_ns = 0;
    int64_t backward_ns = 0;  // when its latest backward pass began
    std::vector<Flight> flights;
    double sync_bits_per_s = 0;  // of its latest flight
    int64_t drain_ns = 0;        // these two are those of its latest Play
    int64_t links_drain_ns = 0;

    void wait_for(const Flight& flight);
    void take_part(const Flight& flight, int64_t step, double bytes);
    void follow(const PipelinePlayer::Play& play);
    TimeSpent spent_until(int64_t time_ns) const;
  };

  int64_t ready_ns(const Transfer& transfer) const;
  SharedLinks::Sending schedule(const Transfer& transfer) const;
  void send(const std::vector<Transfer>& transfers, bool fetches);
  void send_together(const std::map<int, const Transfer*>& wave);
  void exchange(const std::vector<const Transfer*>& transfers);
  void hold_up(const Hold& hold);
  void keep_up_absent_nodes(const std::vector<bool>& live);
  void occupy(const SharedLinks::Sending& sending);

  std::vector<Transfer> by_stage(const std::vector<Transfer>& transfers) const;
  std::vector<Transfer> play_pipelines(const std::vector<bool>& live);
  TimeSpent mean_over_stages(int node) const;
  Traffic by_node(Traffic of_hosts) const;

  // With a pipeline, each stage's host counts as a node in all that is private.
  const Network* whole_;
  const Network* network_;
  int stages_;
  std::shared_ptr<PipelinePlayer> player_;
  std::vector<std::vector<Fragment>> fragments_;
  std::shared_ptr<Courses> courses_;  // shared with the copies of this clock
  std::vector<NodeClock> nodes_;
  int64_t steps_;
  SharedLinks shared_links_;
  Traffic traffic_;
  Traffic node_traffic_;
};

}  // namespace skerry
