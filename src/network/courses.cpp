#include "network/courses.hpp"

#include <algorithm>
#include <set>

#include "network/algorithms.hpp"
#include "network/tours.hpp"

namespace skerry {

std::shared_ptr<const Course> Courses::of(const Transfer& transfer) {
  constexpr size_t most_members = 20'000;
  const auto key =
      std::tie(transfer.stage, transfer.pattern, transfer.leader, transfer.members, transfer.bytes);
  if (const auto found = kept_.find(key); found != kept_.end()) return found->second;

  const Stack& stack = network_->stack();
  Course course = transfer.pattern == Pattern::round_trip ? to_server_and_back(transfer)
                  : stack.algorithm == Algorithm::best ? fastest(transfer)
                                                       : lay_collective(*network_, transfer, stack.algorithm);
  const bool has_work = transfer.pattern != Pattern::fetch && transfer.stage < std::ssize(work_);
  const int parties =
      static_cast<int>(transfer.members.size()) + (transfer.pattern == Pattern::round_trip ? 1 : 0);
  const double busiest = std::max(std::ranges::max(course.sent), std::ranges::max(course.received));
  const double software_s =
      stack.software_s(parties, 2 * course.longest_latency_s, busiest, course.seconds()) +
      (has_work && parties > 1
           ? stack.work_s(work_[transfer.stage], network_->bits(std::ranges::max(transfer.bytes)) / 8)
           : 0);
  course.phases.push_back({software_s});
  std::erase_if(course.phases, [](const Course::Phase& phase) { return phase.seconds == 0; });

  kept_members_ += transfer.members.size() + course.between.size();
  if (kept_members_ > most_members + 10 * course.between.size()) {
    kept_.clear();
    kept_members_ = 0;
  }
  return kept_[key] = std::make_shared<const Course>(std::move(course));
}

std::shared_ptr<const Course> Courses::of(const Message& message, int stage) {
  constexpr size_t most_kept = 20'000;
  const int from = network_->region_of(message.from);
  const int to = network_->region_of(message.to);
  if (messages_.size() > most_kept) messages_.clear();
  std::shared_ptr<const Course>& kept =
      messages_[{stage, from, to, message.bytes, message.sent, message.received}];
  if (kept) return kept;

  Route route = network_->route(from, to);
  route.bits_per_s = std::min({route.bits_per_s, network_->host_link(from).out / message.sent,
                               network_->host_link(to).in / message.received});
  const Stack& stack = network_->stack();
  const double bits = network_->bits(message.bytes);
  const double seconds = route.latency_s + stack.restart_s(route, bits) + bits / route.bits_per_s;
  Course course{{{seconds}}, {bits / 8, 0}, {0, bits / 8}, {{{from, to}, bits / 8}}, route.latency_s};
  if (!route.links.empty()) course.phases.front().shared.push_back({route, bits});
  const double software_s =
      stack.software_s(2, 2 * route.latency_s, std::max(message.sent, message.received) * bits / 8, seconds) +
      (stage < std::ssize(work_) ? stack.work_s(work_[stage], bits / 8) : 0);
  if (software_s > 0) course.phases.push_back({software_s});
  return kept = std::make_shared<const Course>(std::move(course));
}

Course Courses::to_server_and_back(const Transfer& transfer) const {
  const int region = network_->region_of(transfer.leader);
  const int server = network_->region_of_server(global_server);
  const double bits = network_->bits(transfer.bytes.front());
  Course course{{}, {bits / 8}, {bits / 8}, {}};
  course.between[{region, server}] += bits / 8;
  course.between[{server, region}] += bits / 8;
  for (const Route& route :
       {network_->to_server(region, global_server), network_->from_server(region, global_server)}) {
    course.longest_latency_s = std::max(course.longest_latency_s, route.latency_s);
    Course::Phase& phase = course.phases.emplace_back(route.latency_s + bits / route.bits_per_s +
                                                      network_->stack().restart_s(route, bits));
    if (!route.links.empty()) phase.shared.push_back({route, bits});
  }
  return course;
}

Course Courses::fastest(const Transfer& transfer) {
  std::set<int> distinct;
  for (const int node : transfer.members) distinct.insert(network_->region_of(node));
  const std::vector regions(distinct.begin(), distinct.end());
  if (!tours_.contains(regions)) tours_[regions] = good_tours(*network_, regions);

  Course best = lay_collective(*network_, transfer, Algorithm::ring);
  const auto consider = [&](Algorithm algorithm, const std::vector<int>& tour) {
    Course other = lay_collective(*network_, transfer, algorithm, tour);
    if (other.seconds() < best.seconds() * (1 - 1e-12)) best = std::move(other);
  };
  for (const Algorithm algorithm : {Algorithm::butterfly, Algorithm::tree, Algorithm::hierarchical})
    consider(algorithm, {});
  if (regions.size() == 1) return best;
  const std::vector<std::vector<int>>& tours = tours_.at(regions);
  const auto ring_s = [&](const std::vector<int>& tour) {
    return lay_collective(*network_, transfer, Algorithm::ring, tour).seconds();
  };
  std::vector<double> seconds(tours.size());
  std::ranges::transform(tours, seconds.begin(), ring_s);
  // Timing a ring takes the square of its members, so a large one gets few tries.
  const int64_t members = std::ssize(transfer.members);
  consider(Algorithm::ring, polish_tour(tours[std::ranges::min_element(seconds) - seconds.begin()], ring_s,
                                        1'000'000 / (members * (members + 100))));
  for (const std::vector<int>& tour : tours) {
    for (const Algorithm algorithm : {Algorithm::tree, Algorithm::hierarchical}) consider(algorithm, tour);
  }
  return best;
}

}  // namespace skerry
