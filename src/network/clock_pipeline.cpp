// The part of Clock for nodes that are pipelines. It keeps a time for each of their stages' hosts.

#include <algorithm>
#include <map>
#include <span>

#include "network/clock.hpp"

namespace skerry {
namespace {

// The fragment that a stage's transfer carries, if it announced any. `earlier` of them have come in this
// step.
const Fragment* fragment_at(const std::vector<Fragment>& fragments, int64_t step, int earlier) {
  for (const Fragment& fragment : fragments) {
    if (step > fragment.offset && (step - fragment.offset) % fragment.every == 0 && earlier-- == 0)
      return &fragment;
  }
  return nullptr;
}

}  // namespace

// Each stage syncs its share of the bytes with the same stage of the other members.
std::vector<Transfer> Clock::by_stage(const std::vector<Transfer>& transfers) const {
  const Pipeline& pipeline = *whole_->pipeline();
  std::vector<Transfer> parts;
  std::map<int, int> counts;
  for (const Transfer& whole : transfers) {
    const bool has_fragments = whole.pattern != Pattern::fetch && whole.stage < std::ssize(fragments_);
    const Fragment* fragment =
        has_fragments ? fragment_at(fragments_[whole.stage], steps_, counts[whole.stage]++) : nullptr;
    const std::vector<double> shares =
        fragment != nullptr ? pipeline.shares_of(fragment->weights) : pipeline.weight_shares();
    for (int stage = 0; stage < stages_; ++stage) {
      if (shares[stage] == 0) continue;
      const auto to_host = [&](int& node) { node = node * stages_ + stage; };
      Transfer& part = parts.emplace_back(whole);
      to_host(part.leader);
      std::ranges::for_each(part.members, to_host);
      for (std::vector<int>& targets : part.targets) std::ranges::for_each(targets, to_host);
      for (int64_t& bytes : part.bytes) bytes = std::llround(static_cast<double>(bytes) * shares[stage]);
    }
  }
  return parts;
}

// A node's step begins once all its stages have finished the one before. Returns the sums of tied gradients,
// which are still to be sent.
std::vector<Transfer> Clock::play_pipelines(const std::vector<bool>& live) {
  std::vector<int> playing;
  std::vector<PipelinePlayer::Load> loads(nodes_.size());
  for (int node = 0; node < nodes(); ++node) {
    if (!live[node]) continue;
    playing.push_back(node);
    const int64_t start_ns = spent(node).now_ns();
    for (int host = node * stages_; host < (node + 1) * stages_; ++host) {
      NodeClock& own = nodes_[host];
      own.spent = own.spent_until(start_ns);
      int64_t sync_ns = 0;
      for (const Flight& flight : own.flights) sync_ns = std::max(sync_ns, flight.end_ns - start_ns);
      loads[host] = {network_->compute_ns(host, steps_), sync_ns, sync_ns > 0 ? own.sync_bits_per_s : 0};
    }
  }
  const std::vector<PipelinePlayer::Play> plays = player_->play(playing, loads);
  std::vector<Transfer> ties;
  for (const int node : playing) {
    player_->add_traffic(node, traffic_);
    for (int host = node * stages_; host < (node + 1) * stages_; ++host) nodes_[host].follow(plays[host]);
    for (const auto& [first, last, bytes] : whole_->pipeline()->ties()) {
      ties.push_back({.stage = std::numeric_limits<int>::max(),
                      .leader = node * stages_ + first,
                      .members = {node * stages_ + first, node * stages_ + last},
                      .bytes = {bytes, bytes}});
    }
  }
  return ties;
}

void Clock::NodeClock::follow(const PipelinePlayer::Play& play) {
  const int64_t start_ns = spent.now_ns();
  for (Flight& flight : flights) {
    if (flight.end_ns > start_ns) flight.end_ns += std::max<int64_t>(0, play.sync_delay_ns);
    link_free_ns = std::max(link_free_ns, flight.end_ns);
  }
  backward_ns = start_ns + play.last_backward_ns;
  spent.computing_ns += play.computing_ns;
  spent.waiting_ns += play.bubble_ns;
  spent.bubble_ns += play.bubble_ns;
  spent.communicating_ns += std::max<int64_t>(0, start_ns + play.end_ns - spent.now_ns());
  drain_ns = play.drain_ns;
  links_drain_ns = play.links_drain_ns;
}

// A stage that has finished waits for the earlier ones to drain, and then for their syncs.
TimeSpent Clock::NodeClock::spent_until(int64_t time_ns) const {
  TimeSpent later = spent;
  const int64_t idle_ns = time_ns - spent.now_ns();
  const int64_t bubble_ns = std::min(idle_ns, drain_ns);
  const int64_t links_ns = std::min(idle_ns - bubble_ns, links_drain_ns);
  later.bubble_ns += bubble_ns;
  later.communicating_ns += links_ns;
  later.waiting_ns += idle_ns - links_ns;
  return later;
}

TimeSpent Clock::mean_over_stages(int node) const {
  const std::span hosts = std::span(nodes_).subspan(static_cast<size_t>(node) * stages_, stages_);
  int64_t now_ns = 0;
  for (const NodeClock& host : hosts) now_ns = std::max(now_ns, host.spent.now_ns());
  TimeSpent mean;
  for (const auto share : {&TimeSpent::computing_ns, &TimeSpent::communicating_ns, &TimeSpent::absent_ns,
                           &TimeSpent::bubble_ns}) {
    __int128_t total = 0;
    for (const NodeClock& host : hosts) total += host.spent_until(now_ns).*share;
    mean.*share = static_cast<int64_t>(total / stages_);
  }
  mean.waiting_ns = now_ns - mean.now_ns();
  return mean;
}

Traffic Clock::by_node(Traffic of_hosts) const {
  for (std::vector<double>* bytes : {&of_hosts.sent, &of_hosts.received}) {
    std::vector<double> sums(nodes());
    for (size_t host = 0; host < bytes->size(); ++host) sums[host / stages_] += (*bytes)[host];
    *bytes = std::move(sums);
  }
  return of_hosts;
}

}  // namespace skerry
