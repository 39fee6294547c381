#include "sweep/board.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cstring>
#include <fstream>

#include "folder/run_folder.hpp"

namespace skerry {

Board::Board(fs::path folder, bool starts_anew, const World& world)
    : folder_(std::move(folder)), world_(&world) {
  claims_ = folder_ / "claims" / world.from_root([&] { return open(starts_anew); });
  lane_sizes_ = world.from_root([&] { return lane_sizes_; });
  if (!fs::exists(claims_))
    throw InputError("run.out ", folder_.parent_path(),
                     " is not there; choose a folder that all hosts share");
}

// The claims get a new name in each start, since other hosts may have cached the old ones.
std::string Board::open(bool starts_anew) {
  std::error_code error;
  fs::create_directories(folder_, error);
  if (!error) lock_ = ::open((folder_ / "lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock_ < 0) {
    throw InputError("cannot write to run.out ", folder_.parent_path(), ": ",
                     error ? error.message() : std::strerror(errno), "; choose another run.out");
  }
  if (::flock(lock_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InputError("another sweep of this study is using ", folder_.parent_path(),
                     "; wait for it to end, or choose another run.out");
  }
  std::ifstream stored(folder_ / "lanes");
  if (int ranks = 0; !starts_anew && stored >> ranks && ranks == world_->size()) {
    size_t run = 0;
    for (int size = 0; stored >> run >> size && size >= 0 && size <= ranks;) lane_sizes_[run] = size;
  }
  store_lane_sizes();
  fs::remove_all(folder_ / "claims");
  std::string name = new_run_id();
  make_folder(folder_ / "claims" / name);
  return name;
}

Board::~Board() {
  if (lock_ < 0) return;
  ::close(lock_);
  std::error_code ignored;
  fs::remove_all(is_finished_ ? folder_ : folder_ / "claims", ignored);
}

bool Board::claim(const std::string& name) const {
  const int file = ::open((claims_ / name).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (file < 0 && errno != EEXIST)
    throw RunError("cannot write ", claims_ / name, ": ", std::strerror(errno));
  return file >= 0 && ::close(file) == 0;
}

// A link can be made on a full disk, and is never seen half written.
void Board::post_stop(const std::string& reason) const {
  std::error_code is_posted;
  fs::create_symlink(reason, claims_ / "stop", is_posted);
}

std::string Board::stop_reason() const {
  std::error_code none;
  return fs::read_symlink(claims_ / "stop", none).string();
}

void Board::store_lane_sizes() const {
  if (lock_ < 0) return;
  std::string text = concat(world_->size(), "\n");
  for (const auto& [run, size] : lane_sizes_) text += concat(run, " ", size, "\n");
  write_atomically(folder_ / "lanes", text);
}

}  // namespace skerry
