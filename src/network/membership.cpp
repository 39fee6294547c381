#include "network/membership.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/strings.hpp"
#include "base/units.hpp"

namespace skerry {

void refuse_lost_fleet(int64_t time_ns) {
  throw InputError(
      "the failures leave too few nodes to go on after ", format_seconds(to_seconds(time_ns)),
      ", and none comes back; shorten the run, or bring a node back in failures.trace or failures.script");
}

void refuse_frequent_failures() {
  throw InputError(
      "the nodes fail so often that the run gets nowhere; lower failures.rate, or make a step or a round "
      "take less time");
}

Membership::Membership(FailureSettings settings, const Network& network, const Key& key)
    : settings_(std::make_shared<const FailureSettings>(std::move(settings))),
      key_(key),
      regions_(network.region_of_each()),
      outages_(settings_, network, key),
      live_(network.seats(), true),
      back_at_(network.seats()),
      back_ns_(network.seats()) {
  for (const FailureSettings::Absence& absence : settings_->script) {
    for (const int node :
         absence.is_timed ? std::vector<int>() : nodes_named(absence.who, *settings_, network))
      script_.push_back({node, absence.first, absence.last});
  }
  require_a_source();
}

void Membership::require_a_source() const {
  for (const StepAbsence& absence : script_) {
    const int64_t step = absence.first_step;
    bool someone_stays = false;
    for (int node = 0; node < nodes() && !someone_stays; ++node)
      someone_stays = !is_scripted_out(node, step - 1) && !is_scripted_out(node, step);
    if (!someone_stays) {
      settings_->section.refuse("script", concat("leaves no node live in both steps ", step - 1, " and ",
                                                 step, "; one must carry the model on"));
    }
  }
}

bool Membership::is_scripted_out(int node, int64_t step) const {
  return std::ranges::any_of(script_, [&](const StepAbsence& absence) {
    return absence.node == node && absence.first_step <= step && step <= absence.last_step;
  });
}

int64_t Membership::time_of(int node) const {
  if (!clock_) return start_ns_ + now_ns_;
  return start_ns_ + (hold_.idle_ns > 0 ? now_ns_ + hold_.idle_ns : clock_->spent(node).now_ns());
}

void Membership::start_at(int64_t step, int64_t time_ns) {
  start_ns_ = time_ns;
  if (settings_->is_timed) step_ = step;
  advance_to(step);
}

void Membership::follow(Clock clock, Announcer announce) {
  clock_ = std::move(clock);
  announce_ = std::move(announce);
}

void Membership::advance_to(int64_t step) {
  while (can_change() && step_ < step) advance();
}

void Membership::skip(int64_t steps) {
  step_ += steps;
  for (int64_t& step : back_at_) step += steps;
}

void Membership::take_out(int node, const Outage& outage) {
  if (outage.lasts_steps) back_at_[node] = step_ + settings_->duration_steps;
  if (!settings_->is_timed) return;
  back_ns_[node] = std::max(back_ns_[node], outage.up_ns);
  if (live_[node] && outage.down_ns > start_ns_)
    noticed_ns_ = std::max(noticed_ns_, outage.down_ns + settings_->notice_ns);
}

void Membership::advance() {
  ++step_;
  hold_ = {};
  const std::vector<int> before = live_nodes();
  const double region_chance = settings_->region_rate.per_step;
  for (const int node : before) {
    if (key_.fold(node).uniform(step_) < settings_->rate.per_step ||
        (region_chance > 0 && key_.fold("regions").fold(regions_[node]).uniform(step_) < region_chance))
      take_out(node, outages_.starting_at(time_of(node)));
    if (is_scripted_out(node, step_)) take_out(node, {time_of(node), 0});
  }
  if (clock_) return play_step(before);
  if (settings_->is_timed) return settle_at_own_pace();
  settle(before);
  live_[source_] = true;
  back_at_[source_] = 0;
}

// The source is a node that stays anyway; or else one that chance took out; or else one that the script did.
void Membership::settle(const std::vector<int>& before) {
  joiners_.clear();
  for (int node = 0; node < nodes(); ++node) {
    while (outages_.next_ns(node) <= time_of(node)) take_out(node, outages_.take(node));
    live_[node] = !is_out_for_steps(node) && time_of(node) >= back_ns_[node];
    if (live_[node] && !std::ranges::binary_search(before, node)) joiners_.push_back(node);
  }
  source_ = std::ranges::min(before, {}, [&](int node) {
    return std::tuple(!live_[node], is_scripted_out(node, step_), is_out_for_steps(node),
                      live_[node] ? 0 : back_ns_[node]);
  });
}

// The steps go on only while some node is not waiting for them.
void Membership::settle_at_own_pace() {
  std::vector<int> all(nodes());
  std::iota(all.begin(), all.end(), 0);
  settle(all);
  next_change_ns_ = never_ns;
  for (const int node : all) {
    if (back_ns_[node] == never_ns) continue;
    const int64_t back_ns = back_ns_[node] > time_of(node) ? back_ns_[node] : never_ns;
    next_change_ns_ = std::min({next_change_ns_, outages_.next_ns(node), back_ns});
  }
  if (next_change_ns_ != never_ns) next_change_ns_ -= start_ns_;
  if (!is_out_for_steps(source_)) return;
  back_at_[source_] = 0;
  live_[source_] = time_of(source_) >= back_ns_[source_];
}

bool Membership::pass_time(int64_t now_ns) {
  now_ns_ = now_ns;
  if (now_ns < next_change_ns_) return false;
  settle_at_own_pace();
  return true;
}

// Where no node is there, lets the time pass until the first is back. It goes on as if from a checkpoint.
bool Membership::waits_for_a_node() {
  if (live_[source_] || !joiners_.empty()) return false;
  int64_t first_ns = never_ns;
  for (int node = 0; node < nodes(); ++node) {
    if (!is_out_for_steps(node)) first_ns = std::min(first_ns, back_ns_[node]);
  }
  if (first_ns == never_ns && time_of(source_) < back_ns_[source_]) first_ns = back_ns_[source_];
  if (first_ns == never_ns && back_ns_[source_] == never_ns) refuse_lost_fleet(time_of(source_));
  if (first_ns != never_ns) hold_.idle_ns = std::max(hold_.idle_ns + 1, first_ns - start_ns_ - now_ns_);
  return first_ns != never_ns;
}

bool Membership::would_sync(const std::vector<int>& nodes) const {
  Membership unharmed = *this;
  for (const int node : nodes) unharmed.live_[node] = true;
  return std::ranges::count(announce_(step_, unharmed), 0, &Transfer::overlap) > 0;
}

// A node that would fail during the step is taken out of it, and the step is played again without it.
void Membership::play_step(const std::vector<int>& before) {
  constexpr int most_tries = 10'000;
  now_ns_ = clock_->latest_ns();
  for (int tries = 0; tries < most_tries; ++tries) {
    settle(before);
    if (waits_for_a_node()) continue;
    const bool only_hands_over = !live_[source_] && !joiners_.empty();
    live_[source_] = true;
    hold_.pause_ns = std::max<int64_t>(0, noticed_ns_ - start_ns_ - now_ns_ - hold_.idle_ns);
    hold_.is_awaited = hold_.pause_ns > 0 && live_nodes().size() == 1 && would_sync(before);
    Clock played = *clock_;
    played.add_step(live_, announce_(step_, *this), hold_);
    bool all_last = true;
    for (const int node : live_nodes()) {
      if (node == source_ && only_hands_over) continue;
      if (outages_.next_ns(node) >= start_ns_ + played.spent(node).now_ns()) continue;
      take_out(node, outages_.take(node));
      all_last = false;
    }
    if (!all_last) continue;
    back_at_[source_] = 0;
    clock_ = std::move(played);
    return;
  }
  refuse_frequent_failures();
}

std::vector<Membership::Fetch> Membership::fetches(const std::vector<int>& groups) const {
  std::map<int, int> sources;  // by group
  for (int node = 0; !joiners_.empty() && node < std::ssize(groups); ++node) {
    if (live_[node] && !std::ranges::binary_search(joiners_, node)) sources.try_emplace(groups[node], node);
  }
  std::map<int, std::vector<int>> by_source;
  for (const int node : joiners_)
    by_source[!groups.empty() && sources.contains(groups[node]) ? sources.at(groups[node]) : source_]
        .push_back(node);
  std::vector<Fetch> all;
  for (auto& [source, nodes] : by_source) {
    nodes.insert(std::ranges::lower_bound(nodes, source), source);
    all.push_back({source, std::move(nodes)});
  }
  return all;
}

std::vector<int> Membership::live_nodes() const {
  std::vector<int> found;
  for (int node = 0; node < nodes(); ++node) {
    if (live_[node]) found.push_back(node);
  }
  return found;
}

}  // namespace skerry
