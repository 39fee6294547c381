#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "comm/communicator.hpp"

namespace skerry {

/// Ranks, ascending.
using RankSet = std::vector<int>;

/// Communicators for subsets of the ranks. MPI has only a few thousand, so the oldest are freed.
/// Every rank keeps the same books, which is how all split and free in the same order.
class CommunicatorCache {
 public:
  CommunicatorCache(const Communicator& world, size_t capacity) : world_(&world), capacity_(capacity) {}
  CommunicatorCache(const CommunicatorCache&) = delete;
  CommunicatorCache& operator=(const CommunicatorCache&) = delete;
  ~CommunicatorCache();

  /// All ranks call this with the same sets, before they ask for any of them.
  void prepare(const std::vector<RankSet>& sets);

  /// The communicator of a prepared set that this rank is in, or null if it is alone there.
  const Communicator* communicator(const RankSet& set) const;

 private:
  bool needs_split(const RankSet& set) const;
  void free_oldest();

  const Communicator* world_;
  size_t capacity_;
  std::map<RankSet, std::optional<Communicator>> communicators_;  // empty where this rank is no member
  std::deque<RankSet> by_age_;
};

}  // namespace skerry
