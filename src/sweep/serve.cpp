#include "sweep/serve.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <chrono>
#include <fstream>
#include <thread>

#include "base/log.hpp"
#include "base/script_event.hpp"
#include "sweep/lanes.hpp"
#include "train/stop_request.hpp"

namespace skerry {
namespace {

using Words = std::vector<std::string>;

bool is_abandoned(const fs::path& folder) {
  const int lock = ::open((folder / "lock").c_str(), O_RDWR | O_CLOEXEC);
  if (lock < 0) return true;
  const bool is_free = ::flock(lock, LOCK_SH | LOCK_NB) == 0;
  ::close(lock);
  return is_free;
}

// There are no words once it is time to end. Listing the folder makes a network file system look again.
Words await_request(const fs::path& file) {
  const StopRequest signals(0);
  for (; signals.reason(0).empty(); std::this_thread::sleep_for(std::chrono::milliseconds(2))) {
    std::error_code gone;
    if (std::ranges::none_of(fs::directory_iterator(file.parent_path(), gone),
                             [&](const fs::directory_entry& entry) { return entry.path() == file; }))
      continue;
    Words words;
    std::ifstream stream(file);
    for (std::string word; std::getline(stream, word, '\0');) words.push_back(word);
    fs::remove(file);
    return words;
  }
  return {};
}

void serve_lane(const fs::path& folder, const Lane& lane, const Answer& answer) {
  const World& world = lane.world;
  redirect_events(folder / concat(lane.number, ".events"));
  for (;;) {
    world.set_timeout(0);
    const Words words =
        world.from_root([&] { return await_request(folder / concat(lane.number, ".request")); });
    if (words.empty()) return;
    ExitCode code{};
    try {
      world.together([&] { code = answer(words, lane); });
    } catch (const SharedError& error) {
      code = error.code();
      if (world.is_root()) ScriptEvent("error").text("message", error.what()).write();
    }
    if (world.is_root()) ScriptEvent("answered").number("code", static_cast<int>(code)).write();
  }
}

}  // namespace

void serve(const fs::path& folder, int lane_size, const RunSettings& run, const World& world,
           const Answer& answer) {
  // A lock may hold on one host only, so rank 0 looks at it, and tells the others by removing it.
  const StopSource client([&] {
    std::error_code gone;
    if (world.is_root() && is_abandoned(folder)) fs::remove(folder / "lock", gone);
    return fs::exists(folder / "lock", gone) ? "" : "the tuner has ended";
  });
  if (!fs::exists(folder / "lock"))
    throw InputError(folder, " is not there; keep the study in a folder that all hosts share");
  const std::vector<std::vector<int>> lanes = lanes_of(world.hosts(), std::clamp(lane_size, 1, world.size()));
  if (world.is_root()) ScriptEvent("serving").number("lanes", std::ssize(lanes)).write();
  side_by_side(lanes, run, world, [&](const Lane& lane) {
    serve_lane(folder, lane, answer);
    // When one lane has been told to end, all must.
    std::error_code gone;
    return fs::remove(folder / "lock", gone);
  });
}

}  // namespace skerry
