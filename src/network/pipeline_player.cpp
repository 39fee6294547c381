#include "network/pipeline_player.hpp"

#include <algorithm>
#include <array>
#include <deque>

namespace skerry {
namespace {

using Load = PipelinePlayer::Load;
using Play = PipelinePlayer::Play;

enum Direction : uint8_t { forward, backward };

// The messages in one direction across one cut. They go in order, as on one connection, and the next may
// leave while the one before is still under way.
struct Connection {
  Route route;  // with no latency
  double bits = 0;
  int64_t delay_ns = 0;  // from a message's last bit leaving to its use
  std::deque<int64_t> ready_ns{};
  bool is_sending = false;
  std::deque<int64_t> arrivals_ns{};
};

struct StageRun {
  int64_t forward_ns;
  int64_t backward_ns;
  int64_t most_ahead;  // micro-batches that it has passed forward and not yet back
  std::array<int64_t, 2> done{};
  std::array<Connection, 2> out{};
  Play play{};
};

// One step of some nodes. Their hosts are numbered from 0 here, and the messages from both of a host's
// neighbours share its inbound link. A host sends as many bytes as it receives, so its outbound link sets no
// further limit.
class Game {
 public:
  Game(const Network& network, const std::vector<int>& nodes, const std::vector<Load>& loads,
       bool has_free_links)
      : pipeline_(network.pipeline()), has_free_links_(has_free_links), flows_({}) {
    const Network& hosts = network.hosts();
    const int stages = pipeline_->stages();
    std::vector<double> capacities = hosts.capacities();
    first_link_ = static_cast<int>(capacities.size());
    for (const int node : nodes) {
      for (int stage = 0; stage < stages; ++stage) {
        capacities.push_back(hosts.host_link(hosts.region_of(node * stages + stage)).in);
        add_stage(hosts, node, stage, loads[stages_.size()]);
      }
    }
    flows_.set_capacities(capacities);
    for (int host = 0; host < std::ssize(stages_) && !has_free_links; ++host) {
      const auto [whole_ns, sync_ns, rate] = loads[host];
      if (sync_ns == 0 || rate <= 0) continue;
      const double most = std::min(rate, capacities[first_link_ + host]);
      flows_.send(-1 - host, {most, 0, {first_link_ + host}}, most * to_seconds(sync_ns), 0);
      stages_[host].play.sync_delay_ns = -sync_ns;
    }
  }

  std::vector<Play> run() {
    for (int host = 0; host < std::ssize(stages_); ++host) wake(host);
    for (settle(); (now_ns_ = flows_.next_event_ns()) != never_ns; settle()) {
      for (const int64_t id : flows_.advance_to(now_ns_)) {
        if (id < 0) {
          stages_[-1 - id].play.sync_delay_ns += now_ns_;
        } else {
          deliver(static_cast<int>(id / 2), static_cast<Direction>(id % 2));
        }
      }
    }
    std::vector<Play> plays;
    std::ranges::transform(stages_, std::back_inserter(plays), &StageRun::play);
    return plays;
  }

 private:
  static int neighbour(int host, Direction direction) { return direction == forward ? host + 1 : host - 1; }
  bool is_end(int host, Direction direction) const {
    return host % pipeline_->stages() == (direction == forward ? pipeline_->stages() - 1 : 0);
  }

  // A backward pass has twice the FLOPs of a forward one.
  void add_stage(const Network& hosts, int node, int stage, const Load& load) {
    const int stages = pipeline_->stages();
    const int64_t count = pipeline_->micro_batches();
    const double each_ns = static_cast<double>(load.whole_step_ns) * pipeline_->flop_shares()[stage] /
                           static_cast<double>(count);
    const auto host = static_cast<int>(stages_.size());
    StageRun& run =
        stages_.emplace_back(std::llround(each_ns / 3), std::llround(each_ns) - std::llround(each_ns / 3),
                             pipeline_->is_gpipe() ? count : stages - stage);
    for (const Direction direction : {forward, backward}) {
      if (is_end(host, direction) || has_free_links_) continue;
      const int cut = direction == forward ? stage : stage - 1;
      const int own = node * stages + stage;
      Route route = hosts.route(hosts.region_of(own), hosts.region_of(neighbour(own, direction)));
      const int64_t bytes = pipeline_->message_bytes(node, cut);
      const auto coded =
          static_cast<double>(pipeline_->has_codec() ? pipeline_->message_values(node, cut) : 0);
      const StageWork work{.coded = coded / static_cast<double>(std::max<int64_t>(bytes, 1))};
      const double delay_s = route.latency_s + hosts.software_s(route, bytes, work);
      route.latency_s = 0;
      route.links.push_back(first_link_ + neighbour(host, direction));
      run.out.at(direction) = {route, hosts.bits(bytes), countable_ns(1e9 * delay_s)};
    }
  }

  void wake(int host) { woken_.push_back(host); }

  void settle() {
    while (!woken_.empty()) {
      const int host = woken_.back();
      woken_.pop_back();
      while (make_pass(host)) {
      }
    }
  }

  // A pass's time is known as soon as its input's arrival is, so it is booked at once. Returns false if it is
  // not.
  bool make_pass(int host) {
    StageRun& run = stages_[host];
    const int64_t count = pipeline_->micro_batches();
    if (run.done[backward] == count) return false;
    const Direction direction =
        run.done[forward] < count && run.done[forward] - run.done[backward] < run.most_ahead ? forward
                                                                                             : backward;
    const Direction back = direction == forward ? backward : forward;
    int64_t start_ns = run.play.end_ns;
    if (!is_end(host, back)) {
      std::deque<int64_t>& arrivals = stages_[neighbour(host, back)].out.at(direction).arrivals_ns;
      if (arrivals.empty()) return false;
      start_ns = std::max(start_ns, arrivals.front());
      arrivals.pop_front();
    }
    const int64_t length_ns = direction == forward ? run.forward_ns : run.backward_ns;
    run.play.computing_ns += length_ns;
    run.play.last_backward_ns = start_ns;
    run.play.end_ns = start_ns + length_ns;
    ++run.done.at(direction);
    if (!is_end(host, direction)) send(host, direction, run.play.end_ns);
    return true;
  }

  void send(int host, Direction direction, int64_t ready_ns) {
    Connection& connection = stages_[host].out.at(direction);
    if (has_free_links_) {
      connection.arrivals_ns.push_back(ready_ns);
      wake(neighbour(host, direction));
      return;
    }
    connection.ready_ns.push_back(ready_ns);
    if (!connection.is_sending) send_next(host, direction);
  }

  void send_next(int host, Direction direction) {
    Connection& connection = stages_[host].out.at(direction);
    connection.is_sending = !connection.ready_ns.empty();
    if (!connection.is_sending) return;
    flows_.send(2 * host + direction, connection.route, connection.bits,
                std::max(now_ns_, connection.ready_ns.front()));
    connection.ready_ns.pop_front();
  }

  void deliver(int host, Direction direction) {
    Connection& connection = stages_[host].out.at(direction);
    connection.arrivals_ns.push_back(now_ns_ + connection.delay_ns);
    send_next(host, direction);
    wake(neighbour(host, direction));
  }

  const Pipeline* pipeline_;
  bool has_free_links_;
  int first_link_ = 0;
  Flows flows_;
  std::vector<StageRun> stages_;
  std::vector<int> woken_;
  int64_t now_ns_ = 0;
};

}  // namespace

const std::vector<Play>& PipelinePlayer::play_together(const std::vector<int>& nodes,
                                                       const std::vector<Load>& loads) {
  constexpr size_t most_kept = 1000;
  const int stages = network_->pipeline()->stages();
  std::vector<int64_t> places;
  std::vector<Load> own;
  for (const int node : nodes) {
    places.push_back(network_->pipeline()->message_values(node, 0));
    for (int host = node * stages; host < (node + 1) * stages; ++host) {
      places.push_back(network_->hosts().region_of(host));
      own.push_back(loads[host]);
    }
  }
  if (kept_.size() * nodes.size() > most_kept) kept_.clear();
  if (const auto found = kept_.find({places, own}); found != kept_.end()) return found->second;
  std::vector<Play> plays = Game(*network_, nodes, own, /*has_free_links=*/false).run();
  const std::vector<Play> ideal = Game(*network_, nodes, own, /*has_free_links=*/true).run();
  for (size_t host = 0; host < plays.size(); ++host) {
    Play& play = plays[host];
    const size_t first = host - host % stages;  // which makes its node's last pass
    play.bubble_ns = ideal[host].end_ns - ideal[host].computing_ns;
    play.drain_ns = ideal[first].end_ns - ideal[host].end_ns;
    play.links_drain_ns = std::max<int64_t>(0, plays[first].end_ns - play.end_ns - play.drain_ns);
  }
  return kept_[{places, own}] = std::move(plays);
}

std::vector<Play> PipelinePlayer::play(const std::vector<int>& live_nodes, const std::vector<Load>& loads) {
  const int64_t stages = network_->pipeline()->stages();
  std::vector<Play> plays(loads.size());
  const auto play_group = [&](const std::vector<int>& nodes) {
    auto own = play_together(nodes, loads).begin();
    for (const int node : nodes) {
      std::copy_n(own, stages, plays.begin() + node * stages);
      own += stages;
    }
  };
  if (network_->has_uplinks()) {
    play_group(live_nodes);
  } else {
    for (const int node : live_nodes) play_group({node});
  }
  return plays;
}

void PipelinePlayer::add_traffic(int node, Traffic& traffic) const {
  const Pipeline& pipeline = *network_->pipeline();
  const Network& hosts = network_->hosts();
  for (int cut = 0; cut + 1 < pipeline.stages(); ++cut) {
    const int host = node * pipeline.stages() + cut;
    const auto bytes = static_cast<double>(pipeline.micro_batches() * pipeline.message_bytes(node, cut));
    const Traffic::End earlier{hosts.region_of(host), host};
    const Traffic::End later{hosts.region_of(host + 1), host + 1};
    traffic.add(hosts, earlier, later, bytes);
    traffic.add(hosts, later, earlier, bytes);
  }
}

}  // namespace skerry
