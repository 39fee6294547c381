#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "network/clock.hpp"
#include "network/outages.hpp"

namespace skerry {

/// Which nodes are live, step by step. It follows from the options and the key, so every rank works it out
/// for itself. Some node always stays on from one step to the next, for others to fetch the model from.
///
/// Failures that are given as times need to be told the time. Nodes in lockstep get it from follow(), and
/// nodes at their own pace from pass_time(), under which all of them may be away at once.
class Membership {
 public:
  /// What a step sends, given who is live in it and who returns.
  using Announcer = std::function<std::vector<Transfer>(int64_t step, const Membership&)>;

  /// Starts at step 0, with all nodes live. Throws InputError for failures that cannot be followed.
  Membership(FailureSettings settings, const Network& network, const Key& key);

  /// For a branch: goes to its first step, which its trunk reached at that time. Later times count from
  /// there.
  void start_at(int64_t step, int64_t time_ns);

  /// From now on, each step is played on this clock. A node is live in a step only if it lasts to its end.
  void follow(Clock clock, Announcer announce);

  /// Goes forward to `step`.
  void advance_to(int64_t step);

  /// Goes forward by steps in which no time passes, for a forecast that samples.
  void skip(int64_t steps);

  /// Returns whether anything may have changed.
  bool pass_time(int64_t now_ns);

  /// When pass_time() next changes anything, or never_ns.
  int64_t next_change_ns() const { return next_change_ns_; }

  /// For nodes whose absences are decided elsewhere.
  void set_live(std::vector<bool> live) { live_ = std::move(live); }

  const FailureSettings& settings() const { return *settings_; }
  bool can_change() const { return settings_->any(); }
  const std::vector<bool>& live() const { return live_; }
  std::vector<int> live_nodes() const;

  /// Whether the trace or the script still has a failure that is given as a time.
  bool has_listed_times_left() const { return time_of(source_) < outages_.listed_end_ns(); }

  /// When this step ends, on the clock that it follows.
  int64_t latest_ns() const { return start_ns_ + clock_->latest_ns(); }

  /// The nodes that came back at this step, and the one that they fetch from.
  const std::vector<int>& joiners() const { return joiners_; }
  int source() const { return source_; }

  struct Fetch {
    int source;
    std::vector<int> members;  ///< with the source, ascending
  };

  /// How the joiners get their state. Given a label for each node, they prefer a source that has their own.
  std::vector<Fetch> fetches(const std::vector<int>& groups = {}) const;

  /// What the failures add to this step.
  const Hold& hold() const { return hold_; }

 private:
  struct StepAbsence {
    int node;
    int64_t first_step;
    int64_t last_step;
  };

  int nodes() const { return static_cast<int>(live_.size()); }
  int64_t time_of(int node) const;
  bool is_scripted_out(int node, int64_t step) const;
  bool is_out_for_steps(int node) const { return step_ < back_at_[node] || is_scripted_out(node, step_); }
  void require_a_source() const;
  void advance();
  void take_out(int node, const Outage& outage);
  void settle(const std::vector<int>& before);
  void settle_at_own_pace();
  bool waits_for_a_node();
  bool would_sync(const std::vector<int>& nodes) const;
  void play_step(const std::vector<int>& before);

  std::shared_ptr<const FailureSettings> settings_;
  Key key_;
  std::vector<int> regions_;  // of each node
  std::vector<StepAbsence> script_;
  Outages outages_;
  std::optional<Clock> clock_;
  Announcer announce_;

  int64_t step_ = 0;
  int64_t start_ns_ = 0;
  int64_t now_ns_ = 0;  // since the start; under a clock, when the latest node began the step
  int64_t next_change_ns_ = never_ns;
  int64_t noticed_ns_ = 0;  // by when the nodes know of all failures so far
  std::vector<bool> live_;
  std::vector<int64_t> back_at_;  // a node is away before this step, and before the next time
  std::vector<int64_t> back_ns_;
  std::vector<int> joiners_;
  int source_ = 0;
  Hold hold_;
};

/// For a run that no node is left to finish.
[[noreturn]] void refuse_lost_fleet(int64_t time_ns);

/// For a run whose nodes fail before they get anything done.
[[noreturn]] void refuse_frequent_failures();

}  // namespace skerry
