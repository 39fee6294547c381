#pragma once

#include <functional>
#include <string>
#include <vector>

#include "comm/bucketed_sum.hpp"
#include "comm/collectives.hpp"
#include "state/replica.hpp"

namespace skerry {

/// The ranks that serve one node. The leader hosts the node, and summons its helpers for one task at a time.
/// They keep nothing from one task to the next, so they have no part in a checkpoint.
class Team {
 public:
  enum class Task : uint8_t { dismissal, pass, scoring };

  struct Order {
    Task task = Task::dismissal;
    std::string details;  ///< packed

    static auto fields(auto& self) { return std::tie(self.task, self.details); }
  };

  /// `own_stop_reason` says why this rank has been asked to stop, or gives "".
  Team(const World& members, TransportSettings settings, std::function<std::string()> own_stop_reason);

  int size() const { return members_->size(); }
  int member() const { return members_->rank(); }
  BucketedSum& gradient_sum() { return gradient_sum_; }

  /// Why any member had been asked to stop by the latest task, or "".
  const std::string& stop_reason() const { return stop_reason_; }

  /// The leader summons, while each helper awaits. Unless it is a dismissal, all then call work_on().
  void summon(const Order& order) const;
  Order await() const;

  /// Gives the helpers' `model` the values of the leader's, runs `work`, and returns all the members'
  /// results. If it throws on any member, the leader throws that as its own error, and the helpers get no
  /// results.
  std::vector<std::string> work_on(const ModelState& model, const std::function<std::string()>& work);

 private:
  const World* members_;
  Collectives collectives_;
  BucketedSum gradient_sum_;
  std::function<std::string()> own_stop_reason_;
  std::string stop_reason_;
};

}  // namespace skerry
