#include "network/pair_scheduler.hpp"

#include <algorithm>
#include <utility>

namespace skerry {

PairScheduler::PairScheduler(const Network& network, const Pace& pace, Membership membership,
                             int64_t first_step)
    : Scheduler(network, pace, std::move(membership), first_step), peers_(network.seats()) {
  for (int node = 0; node < network.seats(); ++node) {
    peers_[node].round = {
        .first_update = first_step + 1, .first_step = first_step + 1, .updates = pace.every, .client = node};
    peers_[node].has_model = is_live(node);
    if (is_live(node)) start_round(node);
  }
}

void PairScheduler::start_round(int node) {
  Round& round = peers_[node].round;
  round.first_batch = round.first_update;
  round.started_ns = now_ns_;
  round.sent_ns = now_ns_ + network_->compute_ns(node, round.first_update, round.updates);
  turn_to(node, &TimeSpent::computing_ns);
  computing_.emplace(round.sent_ns, node, absences(node));
}

void PairScheduler::ask_for_partner(int node) {
  turn_to(node, &TimeSpent::waiting_ns);
  peers_[node].wanted = no_partner;
  waiting_.push_back(node);
}

int PairScheduler::draw_partner(int node) {
  const std::vector<std::vector<int>>& graph = pace_.pairing->neighbours;
  const auto count = graph.empty() ? std::ssize(peers_) - 1 : std::ssize(graph[node]);
  const auto neighbour = [&](int64_t i) {
    return graph.empty() ? static_cast<int>(i + (i >= node ? 1 : 0)) : graph[node][i];
  };
  // The first try nearly always does, which spares listing all neighbours.
  const Key key = pace_.pairing->key.fold(node).fold(peers_[node].draws++);
  for (int64_t i = 0; i < count; ++i) {
    const int other = neighbour(key.permuted(i, count));
    if (peers_[other].has_model) return other;
  }
  return no_partner;
}

// In the order in which the nodes have asked. Both ends are taken at once, so there is no deadlock.
void PairScheduler::start_swaps() {
  std::erase_if(waiting_, [&](int node) {
    Peer& own = peers_[node];
    if (own.wanted == no_partner || !peers_[own.wanted].has_model) own.wanted = draw_partner(node);
    const int other = own.wanted;
    if (own.swap != 0 || (other != no_partner && peers_[other].swap != 0)) return false;
    if (other == no_partner) {
      lone_.push_back({node, other, 0});
      return true;
    }
    own.swap = peers_[other].swap = ++started_;
    swaps_[started_] = {node, other, own.has_model ? 2 : 1};
    const auto send = [&](int from, int to) {
      const Traffic::End source{network_->region_of(from), from};
      const Traffic::End target{network_->region_of(to), to};
      transmit(started_, network_->route(source.region, target.region), source, target, pace_.upload_bytes);
    };
    send(other, node);
    if (own.has_model) send(node, other);
    turn_to(node, &TimeSpent::communicating_ns);
    return true;
  });
}

// A caller whose partner has gone looks for another.
void PairScheduler::leave(int node) {
  peers_[node].has_model = false;
  std::erase(waiting_, node);
  std::erase_if(lone_, [&](const Swap& swap) { return swap.caller == node; });
  const auto broken = swaps_.extract(peers_[node].swap);
  if (!broken) return;
  const Swap& swap = broken.mapped();
  peers_[swap.caller].swap = peers_[swap.partner].swap = 0;
  if (swap.caller != node) ask_for_partner(swap.caller);
}

std::vector<PairScheduler::Swap> PairScheduler::take_ended() {
  std::vector<Swap> ended = std::exchange(lone_, {});
  for (const int64_t id : flows_.advance_to(now_ns_)) {
    const auto swap = swaps_.find(id);
    if (swap == swaps_.end() || --swap->second.flows > 0) continue;
    peers_[swap->second.caller].swap = peers_[swap->second.partner].swap = 0;
    ended.push_back(swap->second);
    swaps_.erase(swap);
  }
  std::ranges::sort(ended, {}, &Swap::caller);
  return ended;
}

void PairScheduler::play_next_moment() {
  if (lone_.empty())
    go_to(std::min(flows_.next_event_ns(), computing_.empty() ? never_ns : std::get<0>(computing_.top())));
  step_ = steps() + 1;
  ++moments_;
  for (const int node : take_due(computing_)) ask_for_partner(node);
  const std::vector<Swap> ended = take_ended();
  std::vector<int64_t> absences_before;
  for (const Swap& swap : ended) {
    absences_before.push_back(absences(swap.caller));
    if (peers_[swap.caller].has_model)
      emit(Event::Kind::report, swap.caller, moments_, peers_[swap.caller].round);
  }
  for (const auto& [node, partner, flows] : ended) {
    if (!peers_[node].has_model) continue;
    Round& round = peers_[node].round;
    step_ = steps() + 1;
    Event& arrival = emit(Event::Kind::arrival, node, ++arrivals_, round);
    arrival.partner = partner;
    arrival.bytes = partner == no_partner ? 0 : pace_.upload_bytes;
    received_ += round.updates;
    count(round.updates, round.updates * batch(node));
    round.first_update += round.updates;
  }
  follow_membership();
  for (size_t i = 0; i < ended.size(); ++i) {
    const int node = ended[i].caller;
    if (absences(node) != absences_before[i]) continue;
    Peer& own = peers_[node];
    ++own.round.replies;
    own.round.first_step = received_steps() + 1;
    own.round.replied_ns = now_ns_;
    Event& reply = emit(Event::Kind::reply, node, 0, own.round);
    reply.partner = own.has_model ? no_partner : ended[i].partner;
    reply.is_for_replacement = !own.has_model && membership().settings().replaces;
    own.has_model = true;
    start_round(node);
  }
  start_swaps();
}

}  // namespace skerry
