#include "comm/communicator_cache.hpp"

#include <algorithm>
#include <set>

namespace skerry {

CommunicatorCache::~CommunicatorCache() {
  while (!by_age_.empty()) free_oldest();
}

void CommunicatorCache::free_oldest() {
  communicators_.erase(by_age_.front());
  by_age_.pop_front();
}

bool CommunicatorCache::needs_split(const RankSet& set) const {
  return set.size() > 1 && std::ssize(set) < world_->size() && !communicators_.contains(set);
}

void CommunicatorCache::prepare(const std::vector<RankSet>& sets) {
  while (communicators_.size() > capacity_) free_oldest();

  // One MPI_Comm_split serves any number of sets that share no rank.
  while (true) {
    std::set<int> taken;
    const RankSet* own = nullptr;
    for (const RankSet& set : sets) {
      if (!needs_split(set) || std::ranges::any_of(set, [&](int rank) { return taken.contains(rank); }))
        continue;
      taken.insert(set.begin(), set.end());
      communicators_[set];
      by_age_.push_back(set);
      if (std::ranges::binary_search(set, world_->rank())) own = &set;
    }
    if (taken.empty()) return;
    auto communicator = world_->split(own == nullptr ? std::nullopt : std::optional(own->front()));
    if (own != nullptr) communicators_[*own] = std::move(communicator);
  }
}

const Communicator* CommunicatorCache::communicator(const RankSet& set) const {
  if (set.size() == 1) return nullptr;
  if (std::ssize(set) == world_->size()) return world_;
  const auto& communicator = communicators_.at(set);
  return communicator ? &*communicator : nullptr;
}

}  // namespace skerry
