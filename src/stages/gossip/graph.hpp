#pragma once

#include <string>
#include <vector>

#include "skerry/setup.hpp"

namespace skerry {

/// The option `graph`: who sends to whom. All nodes of a rank can share one.
class PeerGraph {
 public:
  /// `words` are the built-in graphs that suit the stage, with the default first. Throws InputError.
  PeerGraph(const Setup& setup, const std::vector<std::string>& words, bool may_be_directed);

  /// One of `words`, or empty for a file.
  const std::string& word() const { return word_; }
  bool is_directed() const { return is_directed_; }

  /// Whom each of the live nodes sends to, in the sync that has this many before it.
  const Targets& targets(int64_t sync, const std::vector<int>& live);

 private:
  void read_edges(const Section& options, const std::vector<CsvRow>& rows);
  Targets from_file(const std::vector<int>& live) const;

  std::string word_;
  bool is_directed_ = false;
  Key key_;
  Targets edges_;  // of a file, for all nodes

  // The latest answer.
  int64_t sync_ = -1;
  std::vector<int> live_;
  Targets targets_;
};

}  // namespace skerry
