#include "network/arrival_scheduler.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace skerry {

ArrivalScheduler::ArrivalScheduler(const Network& network, const Pace& pace, Membership membership,
                                   int64_t first_step, const Population* population)
    : Scheduler(network, pace, std::move(membership), first_step),
      population_(population),
      first_received_(received_),
      parties_(network.seats() + network.regions()) {
  for (int client = 0; client < network.nodes(); ++client)
    least_slowdown_ = std::min(least_slowdown_, network.slowdown(client));
  const std::vector<int> cohort =
      population != nullptr ? population->cohort(first_step + 1) : std::vector<int>();
  seated_.insert(cohort.begin(), cohort.end());
  for (int node = 0; node < network.seats(); ++node) {
    const int region = network.region_of(node);
    parties_[node].round = {.first_update = first_step + 1, .first_step = first_step + 1};
    seat(node, population != nullptr ? cohort[node] : node);
    if (pace.relay_every > 0)
      parties_[network.seats() + region] = {network.to_server(region, global_server),
                                            network.from_server(region, global_server)};
    if (is_live(node)) start_round(node);
  }
}

void ArrivalScheduler::seat(int node, int client) {
  Party& party = parties_[node];
  const int server = server_of(node);
  party.up = server == global_server ? network_->from_client(client) : network_->to_server(server, server);
  party.down = server == global_server ? network_->to_client(client) : network_->from_server(server, server);
  const double share = static_cast<double>(pace_.every) * least_slowdown_ / network_->slowdown(client);
  // The nudge keeps 3 * (1 / 3) from counting as less or more than 1.
  const double fitting = pace_.rounds_up ? std::ceil(share - 1e-9) : std::floor(share + 1e-9);
  party.round.updates = pace_.is_dynamic ? std::max<int64_t>(1, static_cast<int64_t>(fitting)) : pace_.every;
  party.round.client = client;
  // No client has used as many batches before a branch as all of them together.
  party.round.first_batch = pace_.counts_batches_by_client ? first_received_ + client_updates_[client] + 1
                                                           : party.round.first_update;
}

// A replacement has no earlier weights for a codec to build on, so it gets them whole.
void ArrivalScheduler::send(int party, bool is_upload) {
  const Party& own = parties_[party];
  const bool is_region = party >= network_->seats();
  const int64_t bytes = is_region            ? pace_.relay_bytes
                        : is_upload          ? pace_.upload_bytes
                        : own.is_replacement ? std::max(pace_.relay_bytes, pace_.download_bytes)
                                             : pace_.download_bytes;
  const Traffic::End near = is_region ? Traffic::End{party - network_->seats()}
                                      : Traffic::End{network_->region_of(own.round.client), party};
  const Traffic::End far = at_server(is_region ? global_server : server_of(party));
  const int64_t id = 2 * (absences_of(party) * std::ssize(parties_) + party);
  if (is_upload) {
    transmit(id + 1, own.up, near, far, bytes,
             is_region ? StageWork{.stepped = 1.0 / sizeof(float)} : pace_.work);
  } else {
    transmit(id, own.down, far, near, bytes);
  }
}

void ArrivalScheduler::come_back(int node) {
  parties_[node].is_replacement = membership().settings().replaces;
  replies_.emplace(now_ns_, node, absences(node));
}

void ArrivalScheduler::start_round(int node) {
  Round& round = parties_[node].round;
  // As in a cohort with no deadline, the server does not wait for a client that drops out.
  if (population_ != nullptr &&
      population_->drops_out(round.client, round.replies * network_->seats() + node)) {
    ++parties_[node].dropouts;
    turn_to(node, &TimeSpent::waiting_ns);
    replies_.emplace(now_ns_, node, absences(node));
    return;
  }
  round.started_ns = now_ns_;
  round.sent_ns = now_ns_ + network_->compute_ns(round.client, round.first_update, round.updates);
  turn_to(node, &TimeSpent::computing_ns);
  computing_.emplace(round.sent_ns, node, absences(node));
}

void ArrivalScheduler::land(int64_t flow, std::vector<int>& relays) {
  const bool is_upload = flow % 2 == 1;
  const auto party = static_cast<int>(flow / 2 % std::ssize(parties_));
  if (flow / 2 / std::ssize(parties_) != absences_of(party)) return;
  const int region = party - network_->seats();
  if (is_upload) {
    (region < 0 ? arrived_ : relays).push_back(region < 0 ? party : region);
  } else if (region < 0) {
    start_round(party);
  } else {
    parties_[party].arrivals_at_merge = parties_[party].arrivals;
    emit(Event::Kind::merge, region);
  }
}

// Does all that is due now, short of applying the nodes' arrivals.
void ArrivalScheduler::settle() {
  do {
    for (const int node : take_due(computing_)) {
      turn_to(node, &TimeSpent::communicating_ns);
      send(node, /*is_upload=*/true);
    }
    std::vector<int> relays;
    for (const int64_t flow : flows_.advance_to(now_ns_)) land(flow, relays);
    std::ranges::sort(relays);
    for (const int region : relays) {
      if (pace_.counts_when_relayed) step_ = steps() + 1;
      emit(Event::Kind::relay_arrival, region, ++global_arrivals_);
      const Work& relayed = parties_[network_->seats() + region].relayed;
      if (pace_.counts_when_relayed) count(relayed.updates, relayed.examples);
    }
    for (const int region : relays) {
      emit(Event::Kind::relay_reply, region);
      send(network_->seats() + region, /*is_upload=*/false);
    }
  } while (flows_.next_event_ns() <= now_ns_ ||
           (!computing_.empty() && std::get<0>(computing_.top()) <= now_ns_));
}

void ArrivalScheduler::arrive(int node) {
  Party& party = parties_[node];
  const int server = server_of(node);
  step_ = steps() + 1;
  emit(Event::Kind::arrival, node,
       ++(server == global_server ? global_arrivals_ : parties_[network_->seats() + server].arrivals),
       party.round)
      .bytes = pace_.upload_bytes;
  const int64_t examples = party.round.updates * batch(node);
  received_ += party.round.updates;
  if (!pace_.counts_when_relayed) count(party.round.updates, examples);
  party.round.first_update += party.round.updates;
  party.round.first_batch = party.round.first_update;
  if (pace_.counts_batches_by_client) client_updates_[party.round.client] += party.round.updates;
  turn_to(node, &TimeSpent::waiting_ns);
  replies_.emplace(now_ns_ + countable_ns(1e9 * pace_.grace_s), node, absences(node));
  if (server == global_server) return;
  Party& region = parties_[network_->seats() + server];
  region.waiting = {region.waiting.updates + party.round.updates, region.waiting.examples + examples};
  if (region.arrivals != region.arrivals_at_merge + pace_.relay_every) return;
  region.relayed = std::exchange(region.waiting, {});
  emit(Event::Kind::relay, server);
  send(network_->seats() + server, /*is_upload=*/true);
  settle();
}

void ArrivalScheduler::reply(int node) {
  Round& round = parties_[node].round;
  ++round.replies;
  round.first_step = received_steps() + 1;
  round.replied_ns = now_ns_;
  if (population_ != nullptr) {
    seated_.erase(round.client);
    seat(node, population_->successor(node, round.first_update, parties_[node].dropouts, seated_));
    seated_.insert(round.client);
  }
  emit(Event::Kind::reply, node, 0, round).is_for_replacement = parties_[node].is_replacement;
  turn_to(node, &TimeSpent::communicating_ns);
  send(node, /*is_upload=*/false);
  parties_[node].is_replacement = false;
}

void ArrivalScheduler::play_next_moment() {
  if (arrived_.empty()) {
    int64_t next_ns = flows_.next_event_ns();
    for (const Timers* timers : {&computing_, &replies_}) {
      if (!timers->empty()) next_ns = std::min(next_ns, std::get<0>(timers->top()));
    }
    go_to(next_ns);
  }
  step_ = steps() + 1;
  ++moments_;
  settle();
  std::vector<int> nodes = std::exchange(arrived_, {});
  std::ranges::sort(nodes);
  for (const int node : nodes) emit(Event::Kind::report, node, moments_, parties_[node].round);
  for (const int node : nodes) arrive(node);
  follow_membership();
  for (const int node : take_due(replies_)) reply(node);
}

}  // namespace skerry
