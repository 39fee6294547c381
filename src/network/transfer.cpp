#include "network/transfer.hpp"

#include <algorithm>

namespace skerry {

std::optional<Pattern> billed_pattern(Pattern usual, const std::vector<int>& members, bool via_server) {
  if (members.size() > 1) return usual;
  return via_server && members.front() != server_place ? std::optional(Pattern::round_trip) : std::nullopt;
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
  for (size_t before = -1; before != joined.size();) {
    before = joined.size();
    for (int leader = 0; leader < std::ssize(accounts); ++leader) {
      const auto is_in_it = [&](int node) { return head(node) != nullptr && head(node)->leader == leader; };
      if (!is_in_it(leader) || !std::ranges::all_of(head(leader)->members, is_in_it)) continue;
      Transfer& whole = joined.emplace_back(*head(leader));
      whole.bytes.clear();
      for (const int node : whole.members)
        whole.bytes.push_back((*accounts[node])[next[node]++].bytes.front());
    }
  }
  return joined;
}

}  // namespace skerry
