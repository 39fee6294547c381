#include "network/scheduler.hpp"

#include <algorithm>
#include <utility>

namespace skerry {

Scheduler::Scheduler(const Network& network, Pace pace, Membership membership, int64_t first_step)
    : network_(&network),
      pace_(std::move(pace)),
      flows_(network.capacities()),
      received_(first_step * network.seats()),
      membership_(std::move(membership)),
      membership_step_(first_step + 1),
      nodes_(network.seats()),
      counted_(received_),
      traffic_(network) {
  membership_.advance_to(membership_step_);
}

std::vector<Event> Scheduler::advance() {
  while (events_.empty()) play_next_moment();
  return std::exchange(events_, {});
}

TimeSpent Scheduler::spent(int node) const {
  TimeSpent spent = nodes_[node].spent;
  spent.*nodes_[node].doing += now_ns_ - nodes_[node].since_ns;
  return spent;
}

Traffic Scheduler::take_traffic() { return std::exchange(traffic_, Traffic(*network_)); }

std::vector<int> Scheduler::take_due(Timers& timers) const {
  std::vector<int> nodes;
  for (; !timers.empty() && std::get<0>(timers.top()) <= now_ns_; timers.pop()) {
    const auto [time, node, absences_then] = timers.top();
    if (absences_then == absences(node)) nodes.push_back(node);
  }
  return nodes;
}

void Scheduler::transmit(int64_t id, const Route& route, Traffic::End from, Traffic::End to, int64_t bytes,
                         const StageWork& work) {
  traffic_.add(*network_, from, to, network_->bits(bytes) / 8);
  flows_.send(id, route, network_->bits(bytes),
              now_ns_ + countable_ns(1e9 * network_->software_s(route, bytes, work)));
}

void Scheduler::go_to(int64_t time_ns) {
  time_ns = std::min(time_ns, membership_.next_change_ns());
  if (time_ns == never_ns && membership_.settings().is_timed) refuse_lost_fleet(now_ns_);
  now_ns_ = time_ns;
}

void Scheduler::turn_to(int node, Share share) {
  nodes_[node].spent = spent(node);
  nodes_[node].doing = share;
  nodes_[node].since_ns = now_ns_;
}

Event& Scheduler::emit(Event::Kind kind, int who, int64_t number, const Round& round) {
  return events_.emplace_back(Event{kind, who, step_, now_ns_, number, round});
}

void Scheduler::count(int64_t updates, int64_t examples) {
  events_.back().counted = updates;
  events_.back().examples = examples;
  counted_ += updates;
  fruitless_absences_ = 0;
}

void Scheduler::dismiss_absent() {
  constexpr int64_t most_fruitless = 10'000;
  for (int node = 0; node < network_->seats(); ++node) {
    if (is_live(node) || is_absent(node)) continue;
    turn_to(node, &TimeSpent::absent_ns);
    ++nodes_[node].absences;
    leave(node);
    if (++fruitless_absences_ > most_fruitless + network_->seats()) refuse_frequent_failures();
  }
}

// One arrival may pass several steps. A node that is out in any of them loses what it is working on.
void Scheduler::follow_membership() {
  if (!membership_.can_change()) return;
  if (!membership_.pass_time(now_ns_) && membership_step_ > received_steps()) return;
  dismiss_absent();
  while (membership_step_ <= received_steps()) {
    membership_.advance_to(++membership_step_);
    dismiss_absent();
  }
  for (const int node : membership_.live_nodes()) {
    if (is_absent(node)) come_back(node);
  }
}

}  // namespace skerry
