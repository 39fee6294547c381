#include "network/transfer.hpp"

#include <algorithm>
#include <numeric>
#include <utility>

namespace skerry {

std::optional<Pattern> billed_pattern(Pattern usual, const std::vector<int>& members, bool via_server) {
  if (members.size() > 1) return usual;
  return via_server && members.front() != server_place ? std::optional(Pattern::round_trip) : std::nullopt;
}

double Transfer::total_bytes() const {
  const bool has_source = pattern == Pattern::fetch || pattern == Pattern::broadcast;
  return static_cast<double>(std::reduce(bytes.begin(), bytes.end())) *
         static_cast<double>(bytes.size() == 1 && !has_source ? members.size() : 1);
}

void add_exchange(const Transfer& exchange, std::vector<Transfer>& transfers) {
  std::vector<bool> receives(exchange.members.back() + 1);
  for (const std::vector<int>& targets : exchange.targets) {
    for (const int target : targets) receives[target] = true;
  }
  Transfer kept{exchange.stage, Pattern::exchange, exchange.overlap, 0, {}, {}};
  for (size_t i = 0; i < exchange.members.size(); ++i) {
    const bool sends = !exchange.targets[i].empty();
    if (!sends && !receives[exchange.members[i]]) continue;
    kept.members.push_back(exchange.members[i]);
    kept.bytes.push_back(sends ? exchange.bytes[i] : 0);
    kept.targets.push_back(exchange.targets[i]);
  }
  if (kept.members.empty()) return;
  kept.leader = kept.members.front();
  transfers.push_back(std::move(kept));
}

std::optional<int> first_sync(const std::vector<Transfer>& transfers) {
  std::optional<int> first;
  for (const Transfer& transfer : transfers) {
    if (transfer.pattern != Pattern::fetch) first = std::min(transfer.stage, first.value_or(transfer.stage));
  }
  return first;
}

std::vector<Transfer> join_accounts(const std::vector<const std::vector<Transfer>*>& accounts) {
  std::vector<size_t> next(accounts.size());
  const auto head = [&](int node) {
    return next[node] < accounts[node]->size() ? &(*accounts[node])[next[node]] : nullptr;
  };
  std::vector<Transfer> joined;
  for (bool goes_on = true; std::exchange(goes_on, false);) {
    for (int leader = 0; leader < std::ssize(accounts); ++leader) {
      const auto is_in_it = [&](int node) { return head(node) != nullptr && head(node)->leader == leader; };
      if (!is_in_it(leader) || !std::ranges::all_of(head(leader)->members, is_in_it)) continue;
      Transfer whole = *head(leader);
      whole.bytes.clear();
      whole.targets.clear();
      for (const int node : whole.members) {
        const Transfer& own = (*accounts[node])[next[node]++];
        whole.bytes.push_back(own.bytes.front());
        whole.targets.insert(whole.targets.end(), own.targets.begin(), own.targets.end());
      }
      if (whole.pattern == Pattern::exchange) {
        add_exchange(whole, joined);
      } else {
        joined.push_back(std::move(whole));
      }
      goes_on = true;
    }
  }
  return joined;
}

}  // namespace skerry
