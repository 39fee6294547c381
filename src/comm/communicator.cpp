#include "comm/communicator.hpp"

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <numeric>
#include <set>
#include <thread>

#include "base/stopwatch.hpp"

namespace skerry {
namespace {

using namespace std::chrono_literals;

constexpr int64_t chunk_bytes = int64_t{1} << 30U;  // MPI counts are ints
constexpr int roll_call_tag = 1;
constexpr int message_tag = 2;

template <class Function>
void in_chunks(void* data, int64_t bytes, const Function& function) {
  for (int64_t done = 0; done < bytes; done += chunk_bytes) {
    function(static_cast<char*>(data) + done, static_cast<int>(std::min(chunk_bytes, bytes - done)));
  }
}

std::vector<int> offsets_of(std::span<const int> counts) {
  std::vector<int> offsets(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), offsets.begin(), 0);
  return offsets;
}

}  // namespace

struct Communicator::Handle {
  MPI_Comm comm = MPI_COMM_NULL;
  std::vector<int64_t> numbers;  // here, so that it outlives a request that was given up

  ~Handle() {
    if (comm != MPI_COMM_NULL) MPI_Comm_free(&comm);
  }
};

struct Communicator::Request::Handle {
  MPI_Request request = MPI_REQUEST_NULL;
};

Communicator::Request::Request(Watchdog& watchdog)
    : handle_(std::make_unique<Handle>()), watchdog_(&watchdog) {}
Communicator::Request::Request(Request&&) noexcept = default;
Communicator::Request& Communicator::Request::operator=(Request&&) noexcept = default;
Communicator::Request::~Request() = default;

void Communicator::Request::advance() {
  int is_done = 0;
  MPI_Test(&handle_->request, &is_done, MPI_STATUS_IGNORE);
}

void Communicator::Request::wait() {
  const Watchdog::Wait wait(*watchdog_, "MPI_Ireduce");
  MPI_Wait(&handle_->request, MPI_STATUS_IGNORE);
}

Communicator::Communicator(std::unique_ptr<Handle> handle, std::shared_ptr<Watchdog> watchdog)
    : handle_(std::move(handle)), watchdog_(std::move(watchdog)) {
  MPI_Comm_rank(handle_->comm, &rank_);
  MPI_Comm_size(handle_->comm, &size_);
}

Communicator::Communicator(Communicator&&) noexcept = default;
Communicator& Communicator::operator=(Communicator&&) noexcept = default;
Communicator::~Communicator() = default;

Communicator Communicator::everyone() {
  auto handle = std::make_unique<Handle>();
  MPI_Comm_dup(MPI_COMM_WORLD, &handle->comm);
  int rank = 0;
  MPI_Comm_rank(handle->comm, &rank);
  return {std::move(handle), std::make_shared<Watchdog>(rank)};
}

std::optional<Communicator> Communicator::split(std::optional<int> colour) const {
  const Watchdog::Wait wait(*watchdog_, "MPI_Comm_split");
  auto handle = std::make_unique<Handle>();
  MPI_Comm_split(handle_->comm, colour.value_or(MPI_UNDEFINED), rank_, &handle->comm);
  if (!colour) return std::nullopt;
  return Communicator(std::move(handle), watchdog_);
}

void Communicator::all_reduce(void* data, int64_t count, Reduction reduction) const {
  const Watchdog::Wait wait(*watchdog_, "MPI_Allreduce");
  MPI_Datatype type = reduction == Reduction::sum_float32 ? MPI_FLOAT
                      : reduction == Reduction::sum_int64 ? MPI_INT64_T
                                                          : MPI_INT32_T;
  MPI_Op operation = reduction == Reduction::max_int32 ? MPI_MAX : MPI_SUM;
  int item_bytes = 0;
  MPI_Type_size(type, &item_bytes);
  in_chunks(data, count * item_bytes, [&](char* chunk, int bytes) {
    MPI_Allreduce(MPI_IN_PLACE, chunk, bytes / item_bytes, type, operation, handle_->comm);
  });
}

void Communicator::broadcast(void* data, int64_t bytes, int root) const {
  const Watchdog::Wait wait(*watchdog_, "MPI_Bcast");
  in_chunks(data, bytes,
            [&](char* chunk, int count) { MPI_Bcast(chunk, count, MPI_BYTE, root, handle_->comm); });
}

Communicator::Request Communicator::start_sum(float* values, int count) const {
  Request sum(*watchdog_);
  MPI_Ireduce(rank_ == 0 ? MPI_IN_PLACE : values, rank_ == 0 ? values : nullptr, count, MPI_FLOAT, MPI_SUM, 0,
              handle_->comm, &sum.handle_->request);
  return sum;
}

void Communicator::send(void* data, int64_t bytes, int to) const {
  const Watchdog::Wait wait(*watchdog_, "MPI_Send");
  in_chunks(data, bytes, [&](char* chunk, int count) {
    MPI_Send(chunk, count, MPI_BYTE, to, message_tag, handle_->comm);
  });
}

void Communicator::receive(void* data, int64_t bytes, int from) const {
  const Watchdog::Wait wait(*watchdog_, "MPI_Recv");
  in_chunks(data, bytes, [&](char* chunk, int count) {
    MPI_Recv(chunk, count, MPI_BYTE, from, message_tag, handle_->comm, MPI_STATUS_IGNORE);
  });
}

void Communicator::all_gather_rows(void* table, int64_t row_bytes, std::span<const int> rows) const {
  const Watchdog::Wait wait(*watchdog_, "MPI_Allgatherv");
  const std::vector<int> offsets = offsets_of(rows);
  in_chunks(table, row_bytes, [&](char* columns, int width) {
    MPI_Datatype piece = MPI_DATATYPE_NULL;
    MPI_Datatype row = MPI_DATATYPE_NULL;
    MPI_Type_contiguous(width, MPI_BYTE, &piece);
    MPI_Type_create_resized(piece, 0, row_bytes, &row);
    MPI_Type_commit(&row);
    MPI_Allgatherv(MPI_IN_PLACE, 0, row, columns, rows.data(), offsets.data(), row, handle_->comm);
    MPI_Type_free(&row);
    MPI_Type_free(&piece);
  });
}

void Communicator::all_to_all(const float* send, std::span<const int> send_counts, float* receive,
                              std::span<const int> receive_counts) const {
  const Watchdog::Wait wait(*watchdog_, "MPI_Alltoallv");
  MPI_Alltoallv(send, send_counts.data(), offsets_of(send_counts).data(), MPI_FLOAT, receive,
                receive_counts.data(), offsets_of(receive_counts).data(), MPI_FLOAT, handle_->comm);
}

std::vector<double> Communicator::gather(std::span<const double> values) const {
  const Watchdog::Wait wait(*watchdog_, "MPI_Gather");
  std::vector<double> all(rank_ == 0 ? values.size() * size_ : 0);
  const auto count = static_cast<int>(values.size());
  MPI_Gather(values.data(), count, MPI_DOUBLE, all.data(), count, MPI_DOUBLE, 0, handle_->comm);
  return all;
}

std::optional<std::vector<int64_t>> Communicator::all_gather_patiently(int64_t number,
                                                                       double timeout_s) const {
  if (size_ == 1) return std::vector{number};
  const Watchdog::Wait wait(*watchdog_, "MPI_Iallgather");
  auto& numbers = handle_->numbers;
  numbers.assign(size_, number);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallgather(MPI_IN_PLACE, 0, MPI_INT64_T, numbers.data(), 1, MPI_INT64_T, handle_->comm, &request);

  // A short wait spins, for latency. A long one sleeps, which frees the core for a rank that shares it.
  constexpr double spin_s = 0.005;
  for (const Stopwatch stopwatch;;) {
    int done = 0;
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    if (done != 0) return numbers;
    if (stopwatch.seconds() < spin_s) continue;
    int called = 0;
    MPI_Iprobe(MPI_ANY_SOURCE, roll_call_tag, handle_->comm, &called, MPI_STATUS_IGNORE);
    if (called != 0 || (timeout_s > 0 && wait.seconds() > timeout_s)) return std::nullopt;
    std::this_thread::sleep_for(
        std::chrono::duration<double>(std::clamp(stopwatch.seconds() / 1000, 20e-6, 0.01)));
  }
}

std::vector<int> Communicator::roll_call() const {
  std::vector<MPI_Request> requests(size_);
  for (int other = 0; other < size_; ++other) {
    MPI_Isend(nullptr, 0, MPI_BYTE, other, roll_call_tag, handle_->comm, &requests[other]);
  }
  constexpr double listen_s = 2;
  std::set<int> present{rank_};
  for (const Stopwatch stopwatch; stopwatch.seconds() < listen_s;) {
    int answered = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, roll_call_tag, handle_->comm, &answered, &status);
    if (answered == 0) {
      std::this_thread::sleep_for(1ms);
      continue;
    }
    MPI_Recv(nullptr, 0, MPI_BYTE, status.MPI_SOURCE, roll_call_tag, handle_->comm, MPI_STATUS_IGNORE);
    present.insert(status.MPI_SOURCE);
  }
  return {present.begin(), present.end()};
}

std::vector<std::string> Communicator::all_gather_texts(std::string_view text,
                                                        std::span<const int> lengths) const {
  const std::vector<int> offsets = offsets_of(lengths);
  std::string all(offsets.back() + lengths.back(), '\0');
  if (!all.empty()) {
    const Watchdog::Wait wait(*watchdog_, "MPI_Allgatherv");
    MPI_Allgatherv(text.data(), lengths[rank_], MPI_BYTE, all.data(), lengths.data(), offsets.data(),
                   MPI_BYTE, handle_->comm);
  }
  std::vector<std::string> texts;
  texts.reserve(size_);
  for (int rank = 0; rank < size_; ++rank) texts.push_back(all.substr(offsets[rank], lengths[rank]));
  return texts;
}

}  // namespace skerry
