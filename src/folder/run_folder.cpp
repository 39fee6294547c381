#include "folder/run_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "base/config.hpp"
#include "io/checkpoint_store.hpp"
#include "io/metrics.hpp"
#include "skerry/error.hpp"

namespace skerry {
namespace {

constexpr const char* other_folder = "choose another run.out";

}  // namespace

RunFolder::RunFolder(fs::path path, Log& log) : path_(std::move(path)) {
  require_no_foreign_files(path_);
  std::error_code error;
  fs::create_directories(path_, error);
  if (!error) lock_ = ::open((path_ / ".lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock_ < 0) {
    throw InputError("cannot write to run.out ", path_, ": ", error ? error.message() : std::strerror(errno),
                     "; ", other_folder);
  }
  if (::flock(lock_, LOCK_EX | LOCK_NB) == 0) return;
  if (errno == EWOULDBLOCK) {
    ::close(lock_);
    throw InputError("another run is using ", path_, "; wait for it to end, or ", other_folder);
  }
  log.warn(concat(path_, " is on a file system with no locks, so a second run there would go unnoticed"));
}

RunFolder::~RunFolder() { ::close(lock_); }

// The metrics go last: as long as anything is left, they say what it belongs to. The config stays, as the
// mark that the folder is Skerry's.
void RunFolder::clear() const {
  CheckpointStore(path_ / checkpoints_folder).remove_all();
  for (const char* name : {model_file, metrics_file}) fs::remove(path_ / name);
}

void RunFolder::write_config(const std::string& resolved) const {
  make_folder(path_ / checkpoints_folder);
  write_atomically(
      path_ / config_file,
      concat(saved_config_heading, " Every option is resolved: run this with another run.out to repeat the run.\n",
             resolved));
}

void RunFolder::write_model(const NamedTensors& tensors, const Metadata& metadata) const {
  write_safetensors(path_ / model_file, tensors, metadata);
}

void RunFolder::publish(const Metrics& metrics) {
  const Stopwatch stopwatch;
  write_atomically(path_ / metrics_file, encode_metrics(metrics));
  publish_cost_s_ = stopwatch.seconds();
  since_published_.restart();
}

// Skerry's files have common names, and a user's file of that name must not be lost.
void require_no_foreign_files(const fs::path& folder) {
  std::error_code unreadable;
  const auto exists = [&](const char* name) { return fs::exists(folder / name, unreadable); };
  if (exists(config_file) && read_file(folder / config_file).starts_with(saved_config_heading)) return;
  for (const char* name : {metrics_file, config_file, model_file}) {
    if (!exists(name)) continue;
    try {
      read_metrics(folder / metrics_file);
      return;
    } catch (const RunError&) {
      throw InputError(folder.string(), " holds a ", name, " that Skerry did not write and would replace; ",
                       other_folder);
    }
  }
}

}  // namespace skerry
