#include "comm/world.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/packet.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "comm/mpi_session.hpp"

namespace skerry {
namespace {

// How long a failed rank waits to be heard before it ends the job itself.
constexpr double failure_patience_s = 30;

}  // namespace

Error current_error() {
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::exception& error) {
    // LibTorch appends a C++ backtrace.
    const std::string_view text = error.what();
    return Error(ExitCode::failed, trim(text.substr(0, text.find("\nException raised from"))));
  } catch (...) {
    return Error(ExitCode::failed, "an exception of an unknown type was thrown");
  }
}

World::World(Communicator communicator)
    : communicator_(std::move(communicator)), hosts_(exchange(host_name())) {}

std::vector<std::string> World::exchange(std::string_view note) const { return exchange(note, nullptr); }

// Ranks first trade their notes' lengths, where a negative length marks a failure.
std::vector<std::string> World::exchange(std::string_view note, const Error* failure) const {
  const auto numbers =
      failure == nullptr
          ? communicator_.all_gather_patiently(std::ssize(note), communicator_.watchdog().timeout_s())
          : communicator_.all_gather_patiently(-std::ssize(note), failure_patience_s);
  if (!numbers && failure != nullptr) abort_job(*failure);
  if (!numbers) report_stall();

  std::vector<int> lengths;
  for (const int64_t number : *numbers) lengths.push_back(static_cast<int>(std::abs(number)));
  auto notes = communicator_.all_gather_texts(note, lengths);

  const auto has_failed = [](int64_t number) { return number < 0; };
  const auto failed = std::ranges::find_if(*numbers, has_failed) - numbers->begin();
  if (failed == size()) return notes;
  Unpacker report(notes[failed]);
  const auto code = report.next<ExitCode>();
  const std::string where = failed == 0 ? "" : concat("rank ", failed, " on ", hosts_[failed], ": ");
  throw SharedError(code, where, report.next<std::string>());
}

void World::report_stall() const {
  const std::vector<int> present = communicator_.roll_call();
  std::vector<std::string> missing;
  for (int other = 0; other < size(); ++other) {
    if (!std::ranges::binary_search(present, other))
      missing.push_back(concat("rank ", other, " on ", hosts_[other]));
  }
  // One voice is enough; the first rank's abort ends this sleep.
  if (rank() != present.front()) std::this_thread::sleep_for(std::chrono::seconds(5));
  abort_job(RunError(missing.empty() ? "a rank" : join(missing), " has stalled: no word for ",
                     format_seconds(communicator_.watchdog().timeout_s()),
                     ". Run the same command, less any --overwrite, to resume; if it was only slow, raise "
                     "run.timeout"));
}

std::string World::from_root(const std::function<std::string()>& make) const {
  return exchange(is_root() ? make() : "").front();
}

void World::together(const std::function<void()>& work) const {
  try {
    work();
    exchange();
  } catch (const SharedError&) {
    throw;
  } catch (...) {
    const Error error = current_error();
    exchange(pack(error.code(), std::string_view(error.what())), &error);
  }
}

std::string World::on_first(int count, const std::function<std::string(const World&)>& work) const {
  exchange();
  const double timeout_s = communicator_.watchdog().timeout_s();
  std::string note;
  if (auto communicator = communicator_.split(rank() < count ? std::optional(0) : std::nullopt)) {
    const World part(std::move(*communicator));
    try {
      part.together([&] { note = pack(ExitCode::finished, work(part)); });
    } catch (const SharedError& error) {
      note = pack(error.code(), std::string_view(error.what()));
    }
  } else {
    communicator_.watchdog().set_timeout(0);
  }
  note = from_root([&] { return note; });
  communicator_.watchdog().set_timeout(timeout_s);

  Unpacker outcome(note);
  if (const auto code = outcome.next<ExitCode>(); code != ExitCode::finished)
    throw SharedError(code, outcome.next<std::string>());
  return outcome.next<std::string>();
}

}  // namespace skerry
