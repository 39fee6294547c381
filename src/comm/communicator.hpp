#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "comm/watchdog.hpp"

namespace skerry {

enum class Reduction : uint8_t { sum_float32, sum_int64, max_int32 };

/// An MPI communicator and its collectives on raw memory. Sizes are not limited to an int.
class Communicator {
 public:
  /// An operation that goes on in the background. It must be waited for.
  class Request {
   public:
    Request(Request&&) noexcept;
    Request& operator=(Request&&) noexcept;
    ~Request();

    /// Gives MPI a chance to move on.
    void advance();
    void wait();

   private:
    friend class Communicator;
    struct Handle;
    explicit Request(Watchdog& watchdog);

    std::unique_ptr<Handle> handle_;
    Watchdog* watchdog_;
  };

  /// All the job's ranks.
  static Communicator everyone();

  Communicator(Communicator&&) noexcept;
  Communicator& operator=(Communicator&&) noexcept;
  ~Communicator();

  int rank() const { return rank_; }
  int size() const { return size_; }
  Watchdog& watchdog() const { return *watchdog_; }

  /// All ranks call this. Those that give the same colour get a communicator to each other, in the same
  /// order.
  std::optional<Communicator> split(std::optional<int> colour) const;

  void all_reduce(void* data, int64_t count, Reduction reduction) const;
  void broadcast(void* data, int64_t bytes, int root) const;

  /// Adds all the ranks' values to those of rank 0.
  Request start_sum(float* values, int count) const;

  void send(void* data, int64_t bytes, int to) const;
  void receive(void* data, int64_t bytes, int from) const;

  /// Completes a table of which rank r has filled in its own rows[r] rows.
  void all_gather_rows(void* table, int64_t row_bytes, std::span<const int> rows) const;

  /// Sends consecutive runs of floats to each rank in turn, and receives likewise.
  void all_to_all(const float* send, std::span<const int> send_counts, float* receive,
                  std::span<const int> receive_counts) const;

  /// Rank 0 gets everyone's values, in rank order.
  std::vector<double> gather(std::span<const double> values) const;

  /// Everyone's number. This is where ranks wait for each other: after `timeout_s` (unless 0) it gives up,
  /// and returns nothing.
  std::optional<std::vector<int64_t>> all_gather_patiently(int64_t number, double timeout_s) const;

  /// After all_gather_patiently() gave up: the ranks that were waiting there too.
  std::vector<int> roll_call() const;

  /// Everyone's text, given everyone's length.
  std::vector<std::string> all_gather_texts(std::string_view text, std::span<const int> lengths) const;

 private:
  struct Handle;
  Communicator(std::unique_ptr<Handle> handle, std::shared_ptr<Watchdog> watchdog);

  std::unique_ptr<Handle> handle_;
  std::shared_ptr<Watchdog> watchdog_;
  int rank_ = 0;
  int size_ = 0;
};

}  // namespace skerry
