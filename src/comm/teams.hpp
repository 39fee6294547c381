#pragma once

#include <string>
#include <vector>

namespace skerry {

/// How the ranks are shared out among the nodes, where there are more ranks than nodes. Otherwise each rank
/// is a team of one.
///
/// A team's first rank is its leader, and the others are its helpers. The teams are numbered in the order of
/// their leaders, so team i serves node i.
class Teams {
 public:
  /// `hosts` names each rank's host. A team spans several hosts only if there are more hosts than nodes, and
  /// then it has all their ranks.
  Teams(const std::vector<std::string>& hosts, int nodes);

  int count() const { return static_cast<int>(members_.size()); }
  bool has_helpers() const { return team_of_.size() > members_.size(); }
  int team_of(int rank) const { return team_of_[rank]; }
  bool is_leader(int rank) const { return members_[team_of(rank)].front() == rank; }

  /// Ascending.
  const std::vector<int>& members(int team) const { return members_[team]; }

  int smallest() const;
  int largest() const;

 private:
  std::vector<std::vector<int>> members_;
  std::vector<int> team_of_;
};

/// The ranks of each host, with the hosts in the order of their first ranks.
std::vector<std::vector<int>> ranks_by_host(const std::vector<std::string>& hosts);

}  // namespace skerry
