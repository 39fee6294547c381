#pragma once

#include <map>
#include <string>

#include "base/files.hpp"
#include "comm/world.hpp"

namespace skerry {

/// A hidden folder in which the lanes of a sweep claim their runs and leave word to stop. A rank that is
/// training answers no message, so this goes through the file system that they share in any case.
///
/// It also keeps the size of each run's lane until the sweep has ended, so that a sweep which is resumed
/// gives the bits of an unbroken one.
class Board {
 public:
  /// All ranks call this. Throws InputError if another sweep holds the folder.
  Board(fs::path folder, bool starts_anew, const World& world);
  Board(const Board&) = delete;
  Board& operator=(const Board&) = delete;
  ~Board();

  /// True for just one of the ranks that claim a name.
  bool claim(const std::string& name) const;

  void post_stop(const std::string& reason) const;

  /// The first that was posted, or "".
  std::string stop_reason() const;

  /// By the run's number. Only rank 0's are stored.
  const std::map<size_t, int>& lane_sizes() const { return lane_sizes_; }
  void keep_lane_size(size_t run, int size) { lane_sizes_[run] = size; }
  void store_lane_sizes() const;

  /// The sweep has ended, so nothing is left behind.
  void finish() { is_finished_ = true; }

 private:
  std::string open(bool starts_anew);

  fs::path folder_;
  const World* world_;
  int lock_ = -1;  // on rank 0
  std::map<size_t, int> lane_sizes_;
  fs::path claims_;
  bool is_finished_ = false;
};

}  // namespace skerry
