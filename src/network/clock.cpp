#include "network/clock.hpp"

#include <algorithm>
#include <numeric>
#include <span>
#include <utility>

namespace skerry {

Clock::Clock(const Network& network, int64_t first_step, std::vector<StageWork> work,
             std::vector<std::vector<Fragment>> fragments)
    : whole_(&network),
      network_(&network.hosts()),
      stages_(network_->nodes() / network.nodes()),
      player_(stages_ > 1 ? std::make_shared<PipelinePlayer>(network) : nullptr),
      fragments_(std::move(fragments)),
      courses_(std::make_shared<Courses>(*network_, std::move(work))),
      nodes_(network_->nodes()),
      steps_(first_step),
      traffic_(*network_) {}

void Clock::NodeClock::wait_for(const Flight& flight) {
  spent.waiting_ns += std::max<int64_t>(0, flight.start_ns - spent.now_ns());
  spent.communicating_ns += std::max<int64_t>(0, flight.end_ns - spent.now_ns());
}

void Clock::NodeClock::take_part(const Flight& flight, int64_t step, double bytes) {
  link_free_ns = std::max(link_free_ns, flight.end_ns);
  if (flight.due_step == step) {
    wait_for(flight);
  } else {
    flights.push_back(flight);
    sync_bits_per_s = 8 * bytes / to_seconds(std::max<int64_t>(1, flight.end_ns - flight.start_ns));
  }
}

void Clock::continue_from(const Clock& trunk, bool keeps_nodes) {
  if (keeps_nodes && stages_ != trunk.stages_) {
    for (int host = 0; host < std::ssize(nodes_); ++host) nodes_[host].spent = trunk.spent(host / stages_);
    return;
  }
  if (keeps_nodes) {
    nodes_ = trunk.nodes_;
    if (network_->capacities() == trunk.network_->capacities()) shared_links_ = trunk.shared_links_;
    return;
  }
  TimeSpent mean;
  for (const auto share : {&TimeSpent::computing_ns, &TimeSpent::communicating_ns, &TimeSpent::absent_ns,
                           &TimeSpent::bubble_ns}) {
    __int128_t total = 0;
    for (int node = 0; node < trunk.nodes(); ++node) total += trunk.spent(node).*share;
    mean.*share = static_cast<int64_t>(total / trunk.nodes());
  }
  mean.waiting_ns = trunk.latest_ns() - mean.now_ns();
  start_at(mean);
}

void Clock::start_at(const TimeSpent& spent) {
  for (NodeClock& node : nodes_) node.spent = spent;
}

void Clock::delay(int node, int64_t nanoseconds) {
  for (NodeClock& own : std::span(nodes_).subspan(static_cast<size_t>(node) * stages_, stages_)) {
    own.spent.computing_ns += nanoseconds;
    own.link_free_ns += nanoseconds;
    for (Flight& flight : own.flights) {
      flight.start_ns += nanoseconds;
      flight.end_ns += nanoseconds;
    }
  }
}

int64_t Clock::latest_ns() const {
  int64_t latest = 0;
  for (const NodeClock& node : nodes_) latest = std::max(latest, node.spent.now_ns());
  return latest;
}

int64_t Clock::ready_ns(const Transfer& transfer) const {
  int64_t ready = 0;
  for (const int node : transfer.members)
    ready = std::max({ready, nodes_[node].spent.now_ns(), nodes_[node].link_free_ns});
  countable_ns(static_cast<double>(ready));
  return ready;
}

// Gradients stream out while the backward pass makes them, but the last of them still has its way to go.
SharedLinks::Sending Clock::schedule(const Transfer& transfer) const {
  const int64_t ready = ready_ns(transfer);
  const std::shared_ptr<const Course> course = courses_->of(transfer);
  const int64_t duration = countable_ns(course->seconds() * 1e9);
  if (!transfer.during_backward) return {&transfer, course, ready, ready + duration};
  int64_t start = 0;
  for (const int node : transfer.members)
    start = std::max({start, nodes_[node].backward_ns, nodes_[node].link_free_ns});
  Transfer last = transfer;
  last.bytes = {0};
  return {&transfer, course, start,
          std::max(start + duration, ready + countable_ns(courses_->of(last)->seconds() * 1e9))};
}

int64_t Clock::cost_ns(const Transfer& transfer) const {
  if (stages_ > 1) {
    Clock later = *this;  // its parts may share links
    later.send(by_stage({transfer}), /*fetches=*/false);
    return later.latest_ns() - latest_ns();
  }
  return std::max<int64_t>(0, schedule(transfer).end_ns - latest_ns());
}

Traffic Clock::traffic_of(const Transfer& transfer) const {
  Traffic traffic(*network_);
  for (const Transfer& part : stages_ > 1 ? by_stage({transfer}) : std::vector{transfer})
    courses_->of(part)->add_to(traffic, *network_, part.members);
  return by_node(std::move(traffic));
}

void Clock::occupy(const SharedLinks::Sending& sending) {
  const Transfer& transfer = *sending.transfer;
  sending.course->add_to(traffic_, *network_, transfer.members);
  const Flight flight{steps_ + transfer.overlap, ready_ns(transfer), sending.end_ns};
  for (size_t place = 0; place < transfer.members.size(); ++place)
    nodes_[transfer.members[place]].take_part(
        flight, steps_, std::max(sending.course->sent[place], sending.course->received[place]));
}

// A message sets out when its sender is ready, and its receiver's link has done with the earlier calls. No
// node waits for a message that is not its own.
void Clock::exchange(const std::vector<const Transfer*>& transfers) {
  std::vector<int> received(nodes_.size());
  for (const Transfer* transfer : transfers) {
    for (const std::vector<int>& targets : transfer->targets) {
      for (const int to : targets) ++received[to];
    }
  }
  std::vector<SharedLinks::Sending> sendings;
  std::vector<std::pair<int, int>> ends;
  for (const Transfer* transfer : transfers) {
    for (size_t i = 0; i < transfer->members.size(); ++i) {
      const int from = transfer->members[i];
      for (const int to : transfer->targets[i]) {
        const auto course = courses_->of(
            {from, to, transfer->bytes[i], static_cast<int>(transfer->targets[i].size()), received[to]},
            transfer->stage);
        const int64_t start =
            std::max({nodes_[from].spent.now_ns(), nodes_[from].link_free_ns, nodes_[to].link_free_ns});
        countable_ns(static_cast<double>(start));
        sendings.push_back({transfer, course, start, start + countable_ns(course->seconds() * 1e9)});
        ends.emplace_back(from, to);
      }
    }
  }
  shared_links_.contend(*network_, sendings);

  std::vector<size_t> order(sendings.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return sendings[i].start_ns; });
  std::vector<int> pair(2);
  for (const size_t i : order) {
    const SharedLinks::Sending& sending = sendings[i];
    pair = {ends[i].first, ends[i].second};
    sending.course->add_to(traffic_, *network_, pair);
    for (const int node : pair)
      nodes_[node].take_part({steps_ + sending.transfer->overlap, sending.start_ns, sending.end_ns}, steps_,
                             sending.course->sent.front());
  }
}

// A wave has the transfers that follow equally many others, so they can run side by side. Neither it nor its
// order depends on how the step's transfers are listed.
void Clock::send(const std::vector<Transfer>& transfers, bool fetches) {
  const bool may_contend =
      network_->has_uplinks() || std::ranges::count(transfers, Pattern::round_trip, &Transfer::pattern) > 0;
  std::vector<size_t> depth(may_contend ? nodes_.size() : 0);
  std::vector<std::map<int, const Transfer*>> waves;
  for (const Transfer& transfer : transfers) {
    if ((transfer.pattern == Pattern::fetch) != fetches) continue;
    if (!may_contend) {
      transfer.pattern == Pattern::exchange ? exchange({&transfer}) : occupy(schedule(transfer));
      continue;
    }
    size_t wave = 0;
    for (const int node : transfer.members) wave = std::max(wave, depth[node]);
    for (const int node : transfer.members) depth[node] = wave + 1;
    waves.resize(std::max(waves.size(), wave + 1));
    waves[wave][transfer.leader] = &transfer;
  }
  for (const auto& wave : waves) send_together(wave);
}

void Clock::send_together(const std::map<int, const Transfer*>& wave) {
  std::vector<SharedLinks::Sending> sendings;
  std::vector<const Transfer*> exchanges;
  for (const auto& [leader, transfer] : wave) {
    transfer->pattern == Pattern::exchange ? exchanges.push_back(transfer)
                                           : sendings.push_back(schedule(*transfer));
  }
  if (!exchanges.empty()) exchange(exchanges);
  // A transfer of all nodes has the links to itself, since it follows every earlier one.
  if (!sendings.empty() && sendings.front().transfer->members.size() < nodes_.size())
    shared_links_.contend(*network_, sendings);
  for (const SharedLinks::Sending& sending : sendings) occupy(sending);
}

void Clock::hold_up(const Hold& hold) {
  const int64_t start = latest_ns() + hold.idle_ns;
  for (NodeClock& node : nodes_) {
    if (hold.idle_ns > 0) node.spent.absent_ns += start - node.spent.now_ns();
    if (hold.pause_ns > 0) node.link_free_ns = std::max(node.link_free_ns, start + hold.pause_ns);
  }
}

void Clock::add_step(const std::vector<bool>& live, const std::vector<Transfer>& transfers,
                     const Hold& hold) {
  ++steps_;
  traffic_.clear();
  if (hold.idle_ns > 0 || hold.pause_ns > 0) hold_up(hold);
  const std::vector<Transfer> parts = stages_ > 1 ? by_stage(transfers) : std::vector<Transfer>();
  const std::vector<Transfer>& of_hosts = stages_ > 1 ? parts : transfers;
  send(of_hosts, /*fetches=*/true);
  std::vector<Transfer> ties = stages_ > 1 ? play_pipelines(live) : std::vector<Transfer>();
  // Gradients that stream out during the backward pass have the links first.
  if (!ties.empty() && std::ranges::none_of(transfers, &Transfer::during_backward))
    send(std::exchange(ties, {}), /*fetches=*/false);
  for (int i = 0; i < network_->nodes(); ++i) {
    NodeClock& node = nodes_[i];
    const bool is_live = live[i / stages_];
    if (stages_ == 1) {
      const int64_t compute_ns = is_live ? network_->compute_ns(i, steps_) : 0;
      node.backward_ns = node.spent.now_ns() + compute_ns / 3;  // it has twice the forward pass's FLOPs
      node.spent.computing_ns += compute_ns;
    }
    if (hold.is_awaited && is_live) node.wait_for({steps_, node.link_free_ns, node.link_free_ns});
    for (const Flight& flight : node.flights) {
      if (is_live && flight.due_step == steps_) node.wait_for(flight);
    }
    std::erase_if(node.flights, [&](const Flight& flight) { return flight.due_step == steps_; });
  }
  send(of_hosts, /*fetches=*/false);
  if (!ties.empty()) send(ties, /*fetches=*/false);
  countable_ns(static_cast<double>(latest_ns()));
  keep_up_absent_nodes(live);
  if (stages_ > 1) node_traffic_ = by_node(traffic_);
}

// An absent node keeps up with the earliest live one, so it holds nobody up when it returns.
void Clock::keep_up_absent_nodes(const std::vector<bool>& live) {
  int64_t earliest = never_ns;
  for (int node = 0; node < nodes(); ++node) {
    if (live[node]) earliest = std::min(earliest, spent(node).now_ns());
  }
  for (int node = 0; node < nodes(); ++node) {
    if (live[node]) continue;
    const int64_t own_ns = spent(node).now_ns();
    for (int host = node * stages_; host < (node + 1) * stages_; ++host) {
      nodes_[host].spent = nodes_[host].spent_until(own_ns);
      nodes_[host].spent.absent_ns += std::max<int64_t>(0, earliest - own_ns);
    }
  }
  // A pipeline's later stages may be ready for a fetch before its first.
  for (const NodeClock& host : nodes_) earliest = std::min(earliest, host.spent.now_ns());
  shared_links_.forget_before(earliest);
}

}  // namespace skerry
