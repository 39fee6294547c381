#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/errors.hpp"
#include "base/packet.hpp"

namespace skerry {

class Communicator;
struct MeasuredNetwork;

/// The ranks of one run, and how they agree on things. All ranks make the same calls in the same order. The
/// values may be of any type that a Packer takes.
///
/// A rank that fails sends its error instead of its next message, so that all ranks stop together. So every
/// call here throws SharedError if a rank has failed, and ends the job if one has stalled.
class World {
 public:
  /// All the job's ranks.
  World();
  World(const World&) = delete;
  World& operator=(const World&) = delete;
  ~World();

  int rank() const;
  int size() const;
  bool is_root() const { return rank() == 0; }

  /// Each rank's host name.
  const std::vector<std::string>& hosts() const { return hosts_; }

  /// How long a rank waits for a stalled one. 0 is for ever.
  void set_timeout(double seconds) const;

  void barrier() const { exchange({}, nullptr); }
  bool all(bool holds) const;
  bool any(bool holds) const { return !all(!holds); }

  /// Every rank's value.
  template <class T>
  std::vector<T> all_gather(const T& value) const {
    std::vector<T> values;
    for (const std::string& message : exchange(pack(value), nullptr)) values.push_back(unpack<T>(message));
    return values;
  }

  /// Runs `work` on rank 0 alone, and gives every rank its result, if it has one.
  template <class Work>
  auto from_root(const Work& work) const {
    return unpack<decltype(work())>(exchange(is_root() ? pack_result(work) : "", nullptr).front());
  }

  /// Runs `work` on every rank. If it throws on any of them, throws one SharedError on all.
  void together(const std::function<void()>& work) const;

  /// The ranks that give the same colour get a world of their own, in the same order.
  std::unique_ptr<World> split(int colour) const;

  /// Splits likewise, and runs `work` in each part. Gives every rank all the ranks' results, or throws one
  /// SharedError on all. A rank that may have to wait long for the other parts sets its timeout to 0, which
  /// lasts until this returns.
  template <class Work>
  auto in_parts(int colour, const Work& work) const {
    std::vector<decltype(work(*this))> results;
    for (const std::string& packed :
         run_in_parts(colour, [&](const World& part) { return pack(work(part)); }))
      results.push_back(unpack<decltype(work(*this))>(packed));
    return results;
  }

  /// Runs `work` in a world of the first `count` ranks, while the others wait for as long as it takes. Gives
  /// every rank rank 0's result, or throws one SharedError on all.
  template <class Work>
  auto on_first(int count, const Work& work) const {
    const auto packed = [&](const World& part) {
      if (rank() < count) return pack_result([&] { return work(part); });
      set_timeout(0);
      return std::string();
    };
    return unpack<decltype(work(*this))>(run_in_parts(rank() < count ? 0 : 1, packed).front());
  }

 private:
  // Raw MPI calls cannot hear of a failed rank, so only these may make them.
  friend class BucketedSum;
  friend class Collectives;
  friend class CallMatcher;
  friend MeasuredNetwork measure_network(const World& world);

  World(Communicator communicator, std::optional<int> job_rank);

  template <class Work>
  static std::string pack_result(const Work& work) {
    if constexpr (std::is_void_v<decltype(work())>) {
      work();
      return "";
    } else {
      return pack(work());
    }
  }

  std::vector<std::string> exchange(std::string_view message, const Error* failure) const;
  std::vector<std::string> run_in_parts(int colour,
                                        const std::function<std::string(const World&)>& work) const;
  std::string name_of(int rank) const;
  [[noreturn]] void report_stall() const;

  std::unique_ptr<const Communicator> communicator_;
  std::vector<std::string> hosts_;
  std::vector<int> job_ranks_;  // messages name a rank as its launcher does
};

}  // namespace skerry
