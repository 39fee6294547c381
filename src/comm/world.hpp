#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "comm/communicator.hpp"
#include "skerry/error.hpp"

namespace skerry {

/// An error that every rank of a world is throwing, so that all can wind down in step.
class SharedError : public Error {
 public:
  using Error::Error;
};

/// The ranks of one run, and how they agree on things.
///
/// A rank that fails sends its error instead of its next message. So that it is heard, any other
/// collective must directly follow an exchange, with nothing between them that is likely to throw.
class World {
 public:
  explicit World(Communicator communicator = Communicator::everyone());

  int rank() const { return communicator_.rank(); }
  int size() const { return communicator_.size(); }
  bool is_root() const { return rank() == 0; }
  const Communicator& communicator() const { return communicator_; }

  /// Each rank's host name.
  const std::vector<std::string>& hosts() const { return hosts_; }

  /// Everyone's note. Throws SharedError if a rank has failed, and ends the job if one has stalled.
  std::vector<std::string> exchange(std::string_view note = {}) const;

  /// Runs `make` on rank 0 alone and gives everyone the result.
  std::string from_root(const std::function<std::string()>& make) const;

  /// Runs `work` on every rank. If it throws on any of them, throws one SharedError on all.
  void together(const std::function<void()>& work) const;

  /// Runs `work` in a world of the first `count` ranks, while the others wait for as long as it takes. Gives
  /// everyone rank 0's result, or throws one SharedError on all.
  std::string on_first(int count, const std::function<std::string(const World&)>& work) const;

 private:
  std::vector<std::string> exchange(std::string_view note, const Error* failure) const;
  [[noreturn]] void report_stall() const;

  Communicator communicator_;
  std::vector<std::string> hosts_;
};

/// The exception that is being handled, as an Error.
Error current_error();

}  // namespace skerry
