#include "comm/matching.hpp"

#include <algorithm>
#include <array>
#include <map>

#include "base/strings.hpp"

namespace skerry {
namespace {

using Waiting = std::map<Call, std::vector<int>>;

std::string some_nodes(const std::vector<int>& nodes) {
  constexpr size_t most = 8;
  if (nodes.size() <= most) return join(nodes, ",");
  return concat(join(std::vector(nodes.begin(), nodes.begin() + most), ","), ",...");
}

std::string describe(const Call& call, const std::vector<std::string>& stage_names) {
  constexpr std::array names{"sum",     "mean", "mean_via_master", "broadcast", "gather", "gather_via_master",
                             "exchange"};
  return concat(stage_names.at(call.stage), " ", names.at(static_cast<size_t>(call.operation)), "(",
                call.count, call.type == "float" ? "" : " " + call.type,
                call.operation == Operation::broadcast ? concat(" from ", call.source) : "",
                call.is_requantised ? ", requantised" : "", ") of nodes ", some_nodes(call.members));
}

// Explains the earliest call through one member that is not in it.
std::string describe_mismatch(const Waiting& waiting, const std::vector<std::string>& stage_names) {
  const auto& [call, arrived] = *waiting.begin();
  std::vector<int> absent;
  std::ranges::set_difference(call.members, arrived, std::back_inserter(absent));
  std::string whereabouts = "has finished the step without it";
  for (const auto& [other, nodes] : waiting) {
    if (other.step == call.step && std::ranges::binary_search(nodes, absent.front())) {
      whereabouts = "in " + describe(other, stage_names);
    }
  }
  return concat("step ", call.step, ": node ", arrived.front(), " waits in ", describe(call, stage_names),
                ", node ", absent.front(), " ", whereabouts,
                ". The calls do not match: every member of a group must make the same one");
}

}  // namespace

std::vector<Call> ready_calls(const std::vector<Report>& reports,
                              const std::vector<std::string>& stage_names) {
  Waiting waiting;
  for (const Report& report : reports) {
    for (const Waiters& waiters : report) {
      auto& arrived = waiting[waiters.call];
      arrived.insert(arrived.end(), waiters.nodes.begin(), waiters.nodes.end());
    }
  }
  std::vector<Call> ready;
  for (const auto& [call, arrived] : waiting) {
    if (arrived.size() == call.members.size()) ready.push_back(call);
  }
  if (ready.empty() && !waiting.empty()) throw RunError(describe_mismatch(waiting, stage_names));
  return ready;
}

}  // namespace skerry
