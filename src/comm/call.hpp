#pragma once

#include <compare>
#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace skerry {

enum class Operation : uint8_t { sum, mean, mean_via_master, broadcast, gather, gather_via_master, exchange };

/// A collective call without its data. Calls match when they are equal.
struct Call {
  int64_t step = 0;
  int stage = 0;
  Operation operation = Operation::sum;
  std::string type;  ///< of the elements
  int64_t count = 0;
  int source = 0;  ///< of a broadcast
  std::vector<int> members;
  bool is_requantised = false;  ///< see Billing::requantise

  bool reaches_master() const {
    return operation == Operation::mean_via_master || operation == Operation::gather_via_master;
  }

  auto operator<=>(const Call&) const = default;

  static auto fields(auto& self) {
    return std::tie(self.step, self.stage, self.operation, self.type, self.count, self.source, self.members,
                    self.is_requantised);
  }
};

/// Nodes that are waiting in the same call.
struct Waiters {
  Call call;
  std::vector<int> nodes;                   ///< ascending
  std::vector<int64_t> bytes{};             ///< that each of them bills
  std::vector<std::vector<int>> targets{};  ///< of each, in an exchange

  static auto fields(auto& self) { return std::tie(self.call, self.nodes, self.bytes, self.targets); }
};

/// What one rank brings to an exchange of calls.
using Report = std::vector<Waiters>;

}  // namespace skerry
