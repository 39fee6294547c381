#include "measure/trace.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace skerry {
namespace {

// Added to the pattern, so that a reader that does not know of it sees a pattern that it cannot time.
constexpr int during_backward_code = 10;

// An exchange has a row for each node's first target, then one with this code for each node's second, and so
// on. The target stands in the place of the leader.
constexpr int more_targets_code = 6;

int code_of(const Transfer& transfer) {
  return static_cast<int>(transfer.pattern) + (transfer.during_backward ? during_backward_code : 0);
}

// Moves `row` to the last of the exchange's rows.
void read_exchange(const Metrics& metrics, Transfer exchange, size_t& row, std::vector<Transfer>& transfers) {
  const std::vector<double>& codes = metrics.values("trace/pattern");
  const double* bytes = &metrics.values("trace/bytes").at(row * metrics.nodes);
  exchange.targets.resize(metrics.nodes);
  for (int node = 0; node < metrics.nodes; ++node) {
    exchange.members.push_back(node);
    exchange.bytes.push_back(static_cast<int64_t>(bytes[node]));
  }
  for (;; ++row) {
    const double* targets = &metrics.values("trace/leader").at(row * metrics.nodes);
    for (int node = 0; node < metrics.nodes; ++node) {
      if (targets[node] >= 0 && targets[node] < metrics.nodes)
        exchange.targets[node].push_back(static_cast<int>(targets[node]));
    }
    if (row + 1 == codes.size() || codes[row + 1] != more_targets_code) break;
  }
  add_exchange(exchange, transfers);
}

void add_trace_row(Metrics& metrics, int64_t step, const Transfer& transfer, int code) {
  const size_t row = metrics.add_row("trace", step);
  metrics.set("trace/stage", row, {static_cast<double>(transfer.stage)});
  metrics.set("trace/pattern", row, {static_cast<double>(code)});
  metrics.set("trace/overlap", row, {static_cast<double>(transfer.overlap)});
  metrics.set("trace/bytes", row, std::vector<double>(metrics.nodes));
}

void set_in_last_row(Metrics& metrics, int node, int leader, int64_t bytes) {
  const size_t place = metrics.values("trace/leader").size() - metrics.nodes + node;
  metrics.values("trace/leader")[place] = leader;
  metrics.values("trace/bytes")[place] = static_cast<double>(bytes);
}

void append_exchange(Metrics& metrics, int64_t step, const Transfer& exchange) {
  const size_t most = std::ranges::max(exchange.targets, {}, &std::vector<int>::size).size();
  for (size_t turn = 0; turn < most; ++turn) {
    add_trace_row(metrics, step, exchange, turn == 0 ? code_of(exchange) : more_targets_code);
    for (size_t i = 0; i < exchange.members.size(); ++i) {
      if (turn < exchange.targets[i].size())
        set_in_last_row(metrics, exchange.members[i], exchange.targets[i][turn], exchange.bytes[i]);
    }
  }
}

// Moves `row` past the step's transfers.
std::vector<Transfer> read_trace(const Metrics& metrics, int64_t step, size_t& row) {
  const auto& steps = metrics.values("trace/step");
  std::vector<Transfer> transfers;
  for (; row < steps.size() && steps[row] == static_cast<double>(step); ++row) {
    const double* leaders = &metrics.values("trace/leader").at(row * metrics.nodes);
    const double* bytes = &metrics.values("trace/bytes").at(row * metrics.nodes);
    const auto number = [&](const char* path) { return static_cast<int64_t>(metrics.values(path).at(row)); };
    const Transfer blank{static_cast<int>(number("trace/stage")),
                         static_cast<Pattern>(number("trace/pattern") % during_backward_code),
                         number("trace/overlap"),
                         0,
                         {},
                         {},
                         number("trace/pattern") >= during_backward_code};
    if (blank.pattern == Pattern::exchange) {
      read_exchange(metrics, blank, row, transfers);
      continue;
    }
    std::map<int, Transfer> by_leader;
    for (int node = 0; node < metrics.nodes; ++node) {
      if (std::isnan(leaders[node])) continue;
      const auto leader = static_cast<int>(leaders[node]);
      Transfer& transfer = by_leader.try_emplace(leader, blank).first->second;
      transfer.leader = leader;
      transfer.members.push_back(node);
      transfer.bytes.push_back(static_cast<int64_t>(bytes[node]));
    }
    for (auto& [leader, transfer] : by_leader) transfers.push_back(std::move(transfer));
  }
  return transfers;
}

}  // namespace

void declare_trace(Metrics& metrics) {
  metrics.declare("trace/stage", Column::Type::int64, 0, "place in the file's attribute `stages`");
  metrics.declare("trace/pattern", Column::Type::int64, 0,
                  "0 all-reduce, 1 all-gather, 2 broadcast, 3 fetch, 4 to the server and back, 5 exchange, 6 "
                  "its further targets; 10 more if "
                  "during the backward pass");
  metrics.declare("trace/overlap", Column::Type::int64, 0, "steps until the result is needed");
  metrics.declare("trace/leader", Column::Type::int64, 1,
                  "the source or first node of this node's group, or its target in an exchange");
  metrics.declare("trace/bytes", Column::Type::int64, 1, "bytes that this node gave");
}

void append_to_trace(Metrics& metrics, int64_t step, const std::vector<Transfer>& transfers) {
  const std::vector<double>& leaders = metrics.values("trace/leader");
  const auto is_free = [&](int node) { return std::isnan(leaders[leaders.size() - metrics.nodes + node]); };
  const Transfer* last = nullptr;
  for (const Transfer& transfer : transfers) {
    const Transfer* before = std::exchange(last, &transfer);
    if (transfer.pattern == Pattern::exchange) {
      append_exchange(metrics, step, transfer);
      continue;
    }
    if (before == nullptr || before->stage != transfer.stage || code_of(*before) != code_of(transfer) ||
        before->overlap != transfer.overlap || !std::ranges::all_of(transfer.members, is_free))
      add_trace_row(metrics, step, transfer, code_of(transfer));
    for (size_t i = 0; i < transfer.members.size(); ++i)
      set_in_last_row(metrics, transfer.members[i], transfer.leader, transfer.bytes[i]);
  }
}

// A step's rows are never split between two stretches.
std::vector<Transfer> TraceReader::transfers_of(int64_t step) {
  while (row_ == stretch_.values("trace/step").size() && part_ < metrics_->history.size()) {
    stretch_ = metrics_->stretch("trace", ++part_);
    row_ = 0;
  }
  return read_trace(stretch_, step, row_);
}

}  // namespace skerry
