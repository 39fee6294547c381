#pragma once

#include <cstdint>
#include <optional>
#include <tuple>
#include <vector>

namespace skerry {

/// How a collective would cross a real network. The numbers are stored in metrics.h5.
enum class Pattern : uint8_t {
  all_reduce = 0,
  all_gather = 1,
  broadcast = 2,
  fetch = 3,       ///< a broadcast to rejoining nodes, which comes before the step's computing
  round_trip = 4,  ///< from one node to the server and back
  exchange = 5,    ///< each member sends to targets of its own
};

/// The node that holds the master of a lockstep strategy, and so reaches it for free.
inline constexpr int server_place = 0;

/// How a collective of these members is billed, if at all. A group can repeat the server's work on each of
/// its members, so only a lone node pays for the way to the server.
std::optional<Pattern> billed_pattern(Pattern usual, const std::vector<int>& members, bool via_server);

/// One billed collective.
struct Transfer {
  int stage = 0;
  Pattern pattern = Pattern::all_reduce;
  int64_t overlap = 0;                      ///< steps until the result is needed
  int leader = 0;                           ///< the source of a broadcast, or else the first member
  std::vector<int> members;                 ///< ascending
  std::vector<int64_t> bytes;               ///< that each member gives
  bool during_backward = false;             ///< see Billing::during_backward
  std::vector<std::vector<int>> targets{};  ///< of each member, in an exchange

  /// What all members give together. A forecast has one size for all of them.
  double total_bytes() const;

  static auto fields(auto& self) {
    return std::tie(self.stage, self.pattern, self.overlap, self.leader, self.members, self.bytes,
                    self.during_backward, self.targets);
  }
};

/// Adds an exchange, with only those members that send or receive, unless there are none.
void add_exchange(const Transfer& exchange, std::vector<Transfer>& transfers);

/// The earliest stage that made one of these transfers. A fetch is no sync.
std::optional<int> first_sync(const std::vector<Transfer>& transfers);

/// Joins the nodes' own accounts of a step into whole transfers, in an order that keeps each node's and does
/// not depend on where the nodes ran. An account has only that node's bytes, and members only at the leader.
std::vector<Transfer> join_accounts(const std::vector<const std::vector<Transfer>*>& accounts);

}  // namespace skerry
