#include "comm/world.hpp"

#include <algorithm>
#include <chrono>
#include <thread>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "comm/communicator.hpp"
#include "comm/mpi_session.hpp"

namespace skerry {
namespace {

// How long a failed rank waits to be heard before it ends the job itself.
constexpr double failure_patience_s = 30;

// An error's message, or a packed result.
struct Outcome {
  ExitCode code = ExitCode::finished;
  std::string text;

  static auto fields(auto& self) { return std::tie(self.code, self.text); }
};

}  // namespace

World::World() : World(Communicator::everyone(), std::nullopt) {}

World::World(Communicator communicator, std::optional<int> job_rank)
    : communicator_(std::make_unique<Communicator>(std::move(communicator))),
      hosts_(all_gather(host_name())),
      job_ranks_(all_gather(job_rank.value_or(rank()))) {}

World::~World() = default;

int World::rank() const { return communicator_->rank(); }
int World::size() const { return communicator_->size(); }
void World::set_timeout(double seconds) const { communicator_->watchdog().set_timeout(seconds); }

bool World::all(bool holds) const {
  const std::vector<bool> answers = all_gather(holds);
  return std::ranges::count(answers, true) == size();
}

// Ranks first trade their messages' lengths, where a negative length marks a failure.
std::vector<std::string> World::exchange(std::string_view message, const Error* failure) const {
  const auto numbers =
      failure == nullptr
          ? communicator_->all_gather_patiently(std::ssize(message), communicator_->watchdog().timeout_s())
          : communicator_->all_gather_patiently(-std::ssize(message), failure_patience_s);
  if (!numbers && failure != nullptr) abort_job(*failure);
  if (!numbers) report_stall();

  std::vector<int> lengths;
  for (const int64_t number : *numbers) lengths.push_back(static_cast<int>(std::abs(number)));
  auto messages = communicator_->all_gather_texts(message, lengths);

  const auto has_failed = [](int64_t number) { return number < 0; };
  const auto failed = std::ranges::find_if(*numbers, has_failed) - numbers->begin();
  if (failed == size()) return messages;
  const auto outcome = unpack<Outcome>(messages[failed]);
  const std::string where = failed == 0 ? "" : name_of(static_cast<int>(failed)) + ": ";
  throw SharedError(outcome.code, where, outcome.text);
}

void World::report_stall() const {
  const std::vector<int> present = communicator_->roll_call();
  std::vector<std::string> missing;
  for (int other = 0; other < size(); ++other) {
    if (!std::ranges::binary_search(present, other)) missing.push_back(name_of(other));
  }
  // One voice is enough; the first rank's abort ends this sleep.
  if (rank() != present.front()) std::this_thread::sleep_for(std::chrono::seconds(5));
  abort_job(RunError(missing.empty() ? "a rank" : join(missing), " has stalled: it has not answered for ",
                     format_seconds(communicator_->watchdog().timeout_s()),
                     ". Run the same command, without --overwrite, to resume; if it was only slow, raise "
                     "run.timeout"));
}

void World::together(const std::function<void()>& work) const {
  try {
    work();
    barrier();
  } catch (const SharedError&) {
    throw;
  } catch (...) {
    const Error error = current_error();
    exchange(pack(Outcome{error.code(), error.what()}), &error);
  }
}

std::unique_ptr<World> World::split(int colour) const {
  barrier();
  return std::unique_ptr<World>(new World(communicator_->split(colour).value(), job_ranks_[rank()]));
}

std::vector<std::string> World::run_in_parts(int colour,
                                             const std::function<std::string(const World&)>& work) const {
  const double timeout_s = communicator_->watchdog().timeout_s();
  Outcome own;
  const std::unique_ptr<World> part = split(colour);
  try {
    part->together([&] { own.text = work(*part); });
  } catch (const SharedError& error) {
    own = {error.code(), error.what()};
  }
  const std::vector<Outcome> outcomes = all_gather(own);
  set_timeout(timeout_s);
  std::vector<std::string> results;
  for (const Outcome& outcome : outcomes) {
    if (outcome.code != ExitCode::finished) throw SharedError(outcome.code, outcome.text);
    results.push_back(outcome.text);
  }
  return results;
}

std::string World::name_of(int rank) const { return concat("rank ", job_ranks_[rank], " on ", hosts_[rank]); }

}  // namespace skerry
