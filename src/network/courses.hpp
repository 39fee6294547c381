#pragma once

#include <map>
#include <memory>
#include <tuple>
#include <vector>

#include "network/course.hpp"
#include "network/transfer.hpp"

namespace skerry {

/// Finds the course of each transfer on one network, with the time of its software. A run repeats a few
/// transfers many times, so the latest courses are kept.
class Courses {
 public:
  /// `work` is that of each stage, as far as it is known.
  explicit Courses(const Network& network, std::vector<StageWork> work = {})
      : network_(&network), work_(std::move(work)) {}

  std::shared_ptr<const Course> of(const Transfer& transfer);

  /// One message of an exchange, laid for the members {from, to}. It gets an equal part of its sender's link
  /// with that node's other messages, and likewise of its receiver's.
  struct Message {
    int from;
    int to;
    int64_t bytes;
    int sent;      ///< by `from` in all
    int received;  ///< by `to` in all
  };
  std::shared_ptr<const Course> of(const Message& message, int stage);

 private:
  Course to_server_and_back(const Transfer& transfer) const;
  Course fastest(const Transfer& transfer);

  const Network* network_;
  std::vector<StageWork> work_;
  std::map<std::tuple<int, Pattern, int, std::vector<int>, std::vector<int64_t>>,
           std::shared_ptr<const Course>, std::less<>>
      kept_;
  std::map<std::tuple<int, int, int, int64_t, int, int>, std::shared_ptr<const Course>> messages_;
  size_t kept_members_ = 0;
  std::map<std::vector<int>, std::vector<std::vector<int>>> tours_;  // by the regions that they visit
};

}  // namespace skerry
