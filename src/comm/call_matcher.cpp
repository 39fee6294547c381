#include "comm/call_matcher.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "comm/communicator_cache.hpp"
#include "comm/matching.hpp"
#include "comm/transport.hpp"

namespace skerry {

CallMatcher::CallMatcher(Collectives& collectives, Settings settings)
    : world_(&collectives.world()),
      transport_(collectives.transport_.get()),
      settings_(std::move(settings)),
      communicators_(
          std::make_unique<CommunicatorCache>(*world_->communicator_, settings_.communicator_capacity)),
      first_node_(settings_.placement.first_node(world_->rank())),
      calls_(settings_.placement.node_count(world_->rank())),
      fibers_(calls_.size() > 1 ? calls_.size() : 0) {}

CallMatcher::~CallMatcher() = default;

void CallMatcher::start(int node, const std::function<void()>& stages) {
  if (fibers_.empty()) {
    stages();
  } else {
    fibers_[node - first_node_].start(stages);
  }
}

CallMatcher::Reply CallMatcher::call(int node, Call call, const Tensor& values, int64_t bytes,
                                     std::function<void(const Tensor&)> requantise,
                                     std::vector<int> targets) {
  PendingCall& pending = calls_[node - first_node_];
  call.step = step_;
  pending = {std::move(call), values, bytes, std::move(requantise), std::move(targets)};
  if (fibers_.empty()) {
    while (pending.call) run_exchange();
  } else {
    fibers_[node - first_node_].pause();
  }
  return *std::exchange(pending, {}).reply;
}

bool CallMatcher::anyone_waits() const {
  return std::ranges::any_of(calls_, [](const PendingCall& pending) { return pending.call.has_value(); });
}

void CallMatcher::finish() {
  while (anyone_waits()) {
    run_exchange();
    for (size_t i = 0; i < calls_.size(); ++i) {
      if (calls_[i].reply) fibers_[i].resume();
    }
  }
}

void CallMatcher::meet() {
  while (run_exchange()) {
  }
}

Report CallMatcher::report() const {
  Report report;
  for (int i = 0; i < std::ssize(calls_); ++i) {
    const auto& call = calls_[i].call;
    if (!call) continue;
    auto waiters = std::ranges::find(report, *call, &Waiters::call);
    if (waiters == report.end()) waiters = report.insert(waiters, {*call, {}});
    waiters->nodes.push_back(first_node_ + i);
    waiters->bytes.push_back(calls_[i].bytes);
    if (call->operation == Operation::exchange) waiters->targets.push_back(calls_[i].targets);
  }
  return report;
}

RankSet CallMatcher::ranks_of(const Call& call) const {
  RankSet ranks;
  if (call.reaches_master()) ranks.push_back(0);
  for (const int node : call.members) ranks.push_back(settings_.placement.rank_of(node));
  ranks.erase(std::ranges::unique(ranks).begin(), ranks.end());
  return ranks;
}

// Returns whether any node, on any rank, was waiting.
bool CallMatcher::run_exchange() {
  const std::vector<Report> reports = world_->all_gather(report());
  std::vector<Call> calls;
  try {
    calls = ready_calls(reports, settings_.stage_names);
  } catch (const Error& mismatch) {
    throw SharedError(mismatch.code(), mismatch.what());  // all ranks drew the same conclusion
  }

  // The ranks host the nodes in order, so each call's lists come out in the order of its members.
  std::map<Call, Waiters> joined;
  for (const Report& report : reports) {
    for (const Waiters& waiters : report) {
      Waiters& all = joined[waiters.call];
      std::ranges::copy(waiters.bytes, std::back_inserter(all.bytes));
      std::ranges::copy(waiters.targets, std::back_inserter(all.targets));
    }
  }

  std::vector<RankSet> rank_sets;
  rank_sets.reserve(calls.size());
  for (const Call& call : calls) rank_sets.push_back(ranks_of(call));
  communicators_->prepare(rank_sets);
  for (size_t i = 0; i < calls.size(); ++i) {
    if (!std::ranges::binary_search(rank_sets[i], world_->rank())) continue;
    const Waiters& all = joined.at(calls[i]);
    if (calls[i].operation == Operation::exchange) {
      send_messages(calls[i], rank_sets[i], all);
    } else {
      run(calls[i], rank_sets[i], all.bytes);
    }
  }
  if (deferred_error_) std::rethrow_exception(std::exchange(deferred_error_, nullptr));
  return !calls.empty();
}

void CallMatcher::run(const Call& call, const RankSet& ranks, const std::vector<int64_t>& bytes) {
  std::vector<PendingCall*> waiting;
  std::vector<Tensor> parts;
  for (const int node : call.members) {
    if (!is_here(node)) continue;
    waiting.push_back(&calls_[node - first_node_]);
    parts.push_back(waiting.back()->values);
  }
  const Communicator* communicator = communicators_->communicator(ranks);
  const auto terms = static_cast<int>(call.members.size());
  Tensor result = parts.empty() ? at::empty({call.count}, settings_.device) : parts.front();

  switch (call.operation) {
    case Operation::sum:
    case Operation::mean:
    case Operation::mean_via_master:
      transport_->sum(communicator, parts, terms, call.operation == Operation::sum ? 1 : terms, result);
      if (call.is_requantised) requantise(call, communicator, result, place_of(call.members.front(), ranks));
      if (call.operation == Operation::mean_via_master) serve(call, communicator, result, bytes);
      break;
    case Operation::gather_via_master:
      serve(call, communicator, result, bytes, gather_on_root(call, communicator, ranks));
      break;
    case Operation::broadcast:
      if (is_here(call.source)) result = calls_[call.source - first_node_].values;
      transport_->broadcast(communicator, result, place_of(call.source, ranks));
      break;
    default:
      std::vector<int> part_counts(ranks.size());
      for (const int node : call.members) ++part_counts[place_of(node, ranks)];
      result = Transport::gather(communicator, parts, part_counts);
      break;
  }

  const bool is_gather = call.operation == Operation::gather;
  const Reply reply{is_gather ? std::make_shared<Gathered>(Gathered{result}) : nullptr,
                    call.count > 0 && std::ranges::max(bytes) == 0};
  for (PendingCall* pending : waiting) {
    pending->call.reset();
    pending->reply = reply;
    if (!is_gather && !pending->values.is_same(result)) pending->values.copy_(result);
  }
}

int CallMatcher::place_of(int node, const RankSet& ranks) const {
  return static_cast<int>(std::ranges::lower_bound(ranks, settings_.placement.rank_of(node)) - ranks.begin());
}

// All ranks take the messages in one order, so they cannot deadlock.
void CallMatcher::send_messages(const Call& call, const RankSet& ranks, const Waiters& all) {
  const bool is_free = call.count > 0 && std::ranges::max(all.bytes) == 0;
  const auto pending = [&](int node) -> PendingCall& { return calls_[node - first_node_]; };
  std::map<int, std::vector<int>> senders;
  for (size_t i = 0; i < call.members.size(); ++i) {
    for (const int target : all.targets[i]) senders[target].push_back(call.members[i]);
  }
  for (const int node : call.members) {
    if (!is_here(node)) continue;
    const Tensor table = pending(node).values.new_empty({std::ssize(senders[node]), call.count});
    pending(node).reply = Reply{std::make_shared<Gathered>(Gathered{table, {}, senders[node]}), is_free};
    pending(node).call.reset();
  }
  for (const auto& [to, froms] : senders) {
    for (int64_t row = 0; row < std::ssize(froms); ++row) {
      const int from = froms[row];
      const Tensor inbox = is_here(to) ? pending(to).reply->gathered->table[row] : Tensor();
      if (is_here(from) && is_here(to)) {
        inbox.copy_(pending(from).values);
      } else if (is_here(from) || is_here(to)) {
        transport_->move(*communicators_->communicator(ranks), is_here(to) ? inbox : pending(from).values,
                         place_of(from, ranks), place_of(to, ranks));
      }
    }
  }
}

// The other ranks get no rows.
Tensor CallMatcher::gather_on_root(const Call& call, const Communicator* communicator, const RankSet& ranks) {
  Tensor rows = at::empty({world_->is_root() ? std::ssize(call.members) : 0, call.count}, settings_.device);
  for (int64_t i = 0; i < std::ssize(call.members); ++i) {
    const int node = call.members[i];
    if (is_here(node) && world_->is_root()) {
      rows[i].copy_(calls_[node - first_node_].values);
    } else if (is_here(node) || world_->is_root()) {
      transport_->move(*communicator, is_here(node) ? calls_[node - first_node_].values : rows[i],
                       place_of(node, ranks), 0);
    }
  }
  return rows;
}

// One member rounds for all, since a codec may draw random numbers. `first_place` is that of its rank.
void CallMatcher::requantise(const Call& call, const Communicator* communicator, const Tensor& result,
                             int first_place) {
  const int first = call.members.front();
  try {
    if (is_here(first)) calls_[first - first_node_].requantise(result);
  } catch (...) {
    deferred_error_ = std::current_exception();  // the others are in the broadcast, and cannot hear of it yet
  }
  const bool is_at_its_server = call.operation == Operation::mean_via_master && first_place == 0;
  if (!is_at_its_server) transport_->broadcast(communicator, result, first_place);
}

void CallMatcher::serve(const Call& call, const Communicator* communicator, const Tensor& mean,
                        const std::vector<int64_t>& bytes, const Tensor& rows) {
  try {
    if (world_->is_root()) settings_.serve(call, mean, bytes, rows);
  } catch (...) {
    deferred_error_ = std::current_exception();
  }
  transport_->broadcast(communicator, mean, 0);
}

}  // namespace skerry
