#include "comm/teams.hpp"

#include <algorithm>
#include <map>

namespace skerry {
namespace {

using RankSets = std::vector<std::vector<int>>;

// Each further team goes to the host whose teams then stay largest, since the smallest team sets the pace.
RankSets teams_within_hosts(const RankSets& hosts, size_t count) {
  std::vector<size_t> teams_on(hosts.size(), 1);
  for (size_t placed = hosts.size(); placed < count; ++placed) {
    size_t best = 0;
    for (size_t host = 1; host < hosts.size(); ++host) {
      if (hosts[host].size() * (teams_on[best] + 1) > hosts[best].size() * (teams_on[host] + 1)) best = host;
    }
    ++teams_on[best];
  }
  RankSets teams;
  for (size_t host = 0; host < hosts.size(); ++host) {
    const size_t first = teams.size();
    teams.resize(first + teams_on[host]);
    for (size_t i = 0; i < hosts[host].size(); ++i)
      teams[first + i * teams_on[host] / hosts[host].size()].push_back(hosts[host][i]);
  }
  return teams;
}

// The largest host that is left joins the smallest team.
RankSets teams_of_hosts(RankSets hosts, size_t count) {
  std::ranges::stable_sort(hosts, std::greater{}, &std::vector<int>::size);
  RankSets teams(count);
  for (const std::vector<int>& host : hosts) {
    std::vector<int>& team = *std::ranges::min_element(teams, {}, &std::vector<int>::size);
    team.insert(team.end(), host.begin(), host.end());
    std::ranges::sort(team);
  }
  return teams;
}

}  // namespace

std::vector<std::vector<int>> ranks_by_host(const std::vector<std::string>& hosts) {
  RankSets sets;
  std::map<std::string, size_t> numbers;
  for (int rank = 0; rank < std::ssize(hosts); ++rank) {
    const auto [number, is_new] = numbers.try_emplace(hosts[rank], sets.size());
    if (is_new) sets.emplace_back();
    sets[number->second].push_back(rank);
  }
  return sets;
}

Teams::Teams(const std::vector<std::string>& hosts, int nodes) : team_of_(hosts.size()) {
  const RankSets by_host = ranks_by_host(hosts);
  const size_t wanted = std::min<size_t>(nodes, hosts.size());
  members_ = wanted < by_host.size() ? teams_of_hosts(by_host, wanted) : teams_within_hosts(by_host, wanted);
  std::ranges::sort(members_);
  for (int team = 0; team < count(); ++team) {
    for (const int rank : members_[team]) team_of_[rank] = team;
  }
}

int Teams::smallest() const {
  return static_cast<int>(std::ranges::min_element(members_, {}, &std::vector<int>::size)->size());
}

int Teams::largest() const {
  return static_cast<int>(std::ranges::max_element(members_, {}, &std::vector<int>::size)->size());
}

}  // namespace skerry
