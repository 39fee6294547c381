#include "launch/memory.hpp"

#include <algorithm>

#include "base/host_memory.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "comm/fiber.hpp"
#include "launch/memory_needs.hpp"

namespace skerry {
namespace {

using Needs = std::vector<MemoryNeed>;

double total_of(const Needs& needs) {
  double total = 0;
  for (const MemoryNeed& need : needs) total += need.bytes;
  return total;
}

Needs only_on(Needs needs, bool is_host) {
  for (MemoryNeed& need : needs) need.bytes = need.is_on_host == is_host ? need.bytes : 0;
  return needs;
}

// Empty if they fit. `limit` follows the size of what is available.
std::string refusal_of(const Needs& needs, const std::string& place, double available,
                       const std::string& limit = "is free") {
  const double total = total_of(needs);
  if (total <= available) return "";
  std::vector<std::string> parts;
  for (const MemoryNeed& need : needs) {
    if (need.bytes > total / 50) parts.push_back(concat(format_bytes(need.bytes), " for ", need.purpose));
  }
  return concat("the run needs about ", format_bytes(total), " of memory ", place, " (", join(parts),
                "), and ", format_bytes(std::max(available, 0.0)), " ", limit, "; ",
                std::ranges::max(needs, {}, &MemoryNeed::bytes).remedy);
}

}  // namespace

MemoryEstimate estimate_memory(const RunSpec& spec, const Teams& teams, const Placement& placement,
                               const Hardware& hardware, const World& world) {
  const bool is_on_cpu = hardware.device.is_cpu();
  const auto nodes_on = [&](int rank) {
    return teams.is_leader(rank) ? placement.node_count(teams.team_of(rank)) : 0;
  };
  const auto needs_of = [&](int rank) {
    const bool is_in_team = teams.members(teams.team_of(rank)).size() > 1;
    return memory_needs(spec, {nodes_on(rank), teams.count(), rank == 0, is_on_cpu, is_in_team});
  };
  const Needs own = needs_of(world.rank());
  Needs shared = own;
  for (const int rank : hardware.sharers) {
    if (rank == world.rank()) continue;
    const Needs other = needs_of(rank);
    for (size_t i = 0; i < shared.size(); ++i) shared[i].bytes += other[i].bytes;
  }
  if (!is_on_cpu) shared = only_on(shared, /*is_host=*/false);

  release_cached_memory(hardware.device);
  // This also waits until all have taken what a device costs just to use.
  const std::vector<double> held = world.all_gather(is_on_cpu ? held_host_bytes() : 0);
  const double free = std::min(available_bytes(hardware.device), hardware.memory_limit);
  MemoryEstimate memory{.node_bytes = shared.front().bytes,
                        .state_bytes = total_of(shared) - shared.back().bytes,
                        .activation_bytes = shared.back().bytes,
                        .available_bytes = free,
                        .refusal = refusal_of(shared, concat("on ", hardware.device), free)};
  if (!is_on_cpu && memory.refusal.empty())
    memory.refusal = refusal_of(only_on(own, /*is_host=*/true), "on the host", available_host_bytes());
  // A stack and its guard page are two mappings, and the libraries have taken some already.
  const int fibers = spec.traits.has_server ? 0 : nodes_on(world.rank());
  if (const int64_t most = most_mappings() / 2 - 1000; fibers > most && memory.refusal.empty())
    memory.refusal =
        concat("a rank would host ", format_count(fibers),
               " nodes, and Linux's vm.max_map_count allows about ", format_count(most), "; use more ranks");
  if (is_on_cpu) {
    Needs mapped = own;
    mapped.push_back({"the nodes' stacks", "use more ranks, or raise the limit",
                      fibers * static_cast<double>(Fiber::stack_bytes)});
    const double room = available_address_bytes();
    if (memory.refusal.empty())
      memory.refusal = refusal_of(mapped, "in one process", room, "is left under ulimit");
    const double for_activations = (room - total_of(mapped)) * static_cast<double>(hardware.sharers.size());
    memory.available_bytes = std::min(free, std::max(memory.total_bytes() + for_activations, 0.0));
  }
  // The program, its data and any frozen weights are in memory already.
  for (const int rank : hardware.sharers) {
    memory.state_bytes += held[rank];
    memory.available_bytes += held[rank];
  }
  world.barrier();
  return memory;
}

}  // namespace skerry
