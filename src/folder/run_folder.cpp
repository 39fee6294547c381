#include "folder/run_folder.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <iomanip>
#include <random>
#include <regex>
#include <thread>
#include <utility>

#include "base/config.hpp"
#include "base/script_event.hpp"
#include "io/checkpoint_store.hpp"
#include "io/metrics.hpp"
#include "skerry/error.hpp"

namespace skerry {
namespace {

constexpr const char* other_folder = "choose another run.out";

std::string saved_config_text(const std::string& config) {
  return concat(saved_config_heading,
                " Every option is resolved: run this with another run.out to repeat the run.\n", config);
}

}  // namespace

std::string new_run_id() {
  std::random_device source;
  return concat(std::hex, std::setfill('0'), std::setw(run_id_length), uint64_t{source()} << 32U | source());
}

RunFolder::RunFolder(fs::path path, Log& log) : path_(std::move(path)) {
  ScriptEvent("opened").text("folder", path_.string()).write();
  require_no_foreign_files(path_);
  std::error_code error;
  fs::create_directories(path_, error);
  if (!error) lock_ = ::open((path_ / lock_file).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  if (lock_ < 0) {
    throw InputError("cannot write to run.out ", path_, ": ", error ? error.message() : std::strerror(errno),
                     "; ", other_folder);
  }
  // `skerry-results watch` holds the lock for an instant, to see whether a run is alive.
  for (int tries = 0; tries < 10; ++tries) {
    if (tries > 0) std::this_thread::sleep_for(std::chrono::milliseconds(20));
    if (::flock(lock_, LOCK_EX | LOCK_NB) == 0) return;
    if (errno != EWOULDBLOCK) break;
  }
  if (errno == EWOULDBLOCK) {
    ::close(lock_);
    ScriptEvent("busy").text("folder", path_.string()).write();
    throw InputError("another run is using ", path_, "; wait for it to end, or ", other_folder);
  }
  log.warn(
      "run.out is on a file system with no locks, so a second run in the same folder would go unnoticed");
}

RunFolder::~RunFolder() { ::close(lock_); }

// The metrics go last: as long as anything is left, they say what it belongs to. The config stays, as the
// mark that the folder is Skerry's.
void RunFolder::clear() const {
  require_held();
  CheckpointStore(path_ / checkpoints_folder).remove_all();
  fs::remove(path_ / concat(model_file, damaged_suffix));
  for (const char* name : {model_file, metrics_file}) fs::remove(path_ / name);
  remove_history();
}

bool RunFolder::is_held() const {
  struct stat own{};
  struct stat named{};
  ::futimens(lock_, nullptr);  // or a cluster's purge of old files could take the lock of a long run
  return ::fstat(lock_, &own) == 0 && ::stat((path_ / lock_file).c_str(), &named) == 0 &&
         own.st_dev == named.st_dev && own.st_ino == named.st_ino;
}

void RunFolder::require_held() const {
  if (is_held()) return;
  throw RunError("run.out ", path_,
                 " was removed or moved during the run, so this run stops and writes nothing more there. "
                 "If it was moved, resume it under its new name");
}

void RunFolder::claim(const std::string& id, const std::string& config) const {
  require_held();
  if (::pwrite(lock_, id.data(), id.size(), 0) != std::ssize(id))
    throw RunError("cannot write ", path_ / lock_file, ": ", std::strerror(errno));
  make_folder(path_ / checkpoints_folder);
  write_atomically(path_ / config_file, saved_config_text(config));
}

void RunFolder::restore_config() const {
  require_held();
  const fs::path file = path_ / config_file;
  const std::string whole = saved_config_text(read_metrics(path_ / metrics_file, Keep::last).config);
  const std::string left = fs::exists(file) ? read_file(file) : whole;
  if (left != whole && whole.starts_with(left)) write_atomically(file, whole);
}

void RunFolder::set_model_aside() const {
  require_held();
  fs::rename(path_ / model_file, path_ / concat(model_file, damaged_suffix));
}

void RunFolder::remove_model() const {
  require_held();
  fs::remove(path_ / model_file);
}

uint32_t RunFolder::write_model(const NamedTensors& tensors, const Metadata& metadata) const {
  require_held();
  return write_safetensors(path_ / model_file, tensors, metadata);
}

void RunFolder::publish(const Metrics& metrics) {
  const Stopwatch stopwatch;
  const std::string bytes = encode_metrics(metrics);
  require_held();
  write_atomically(path_ / metrics_file, bytes);
  // The lesser of two, so that one stall of the disk does not hold back the next results for minutes.
  const double cost_s = stopwatch.seconds();
  publish_cost_s_ = std::min(cost_s, std::exchange(last_publish_cost_s_, cost_s));
  since_published_.restart();
}

void RunFolder::publish_whole(const Metrics& metrics) const {
  require_held();
  write_whole_metrics(metrics, path_ / metrics_file);
}

std::pair<fs::path, uint32_t> RunFolder::write_history(const std::string& start_id, int number,
                                                       std::string_view bytes) const {
  require_held();
  make_folder(path_ / history_folder);
  const fs::path file = fs::absolute(path_ / history_folder / concat(start_id, "-", number, ".h5"));
  const uint32_t sum = write_atomically(file, bytes);
  sync_folder(file.parent_path());
  return {file, sum};
}

// A file that is there already may be a copy that no checksum covers.
fs::path RunFolder::adopt_history(const fs::path& file) const {
  require_held();
  make_folder(path_ / history_folder);
  const fs::path own = fs::absolute(path_ / history_folder / file.filename());
  if (std::error_code absent; fs::equivalent(file, own, absent)) return own;
  fs::remove(partial_path(own));
  link_or_copy(file, partial_path(own));
  fs::rename(partial_path(own), own);
  return own;
}

void RunFolder::remove_history() const {
  const std::regex own_name(R"(\.?[0-9a-f]{16}-\d+\.h5(\.partial)?)");
  std::error_code ignored;
  bool has_removed = false;
  for (const auto& entry : fs::directory_iterator(path_ / history_folder, ignored)) {
    if (std::regex_match(entry.path().filename().string(), own_name))
      has_removed |= fs::remove(entry.path(), ignored);
  }
  if (has_removed) fs::remove(path_ / history_folder, ignored);  // if that has left it empty
}

// Skerry's files have common names, and a user's file of that name must not be lost.
void require_no_foreign_files(const fs::path& folder) {
  std::error_code unreadable;
  const auto exists = [&](const char* name) { return fs::exists(folder / name, unreadable); };
  if (exists(config_file)) {
    const std::string config = read_file(folder / config_file);
    const bool is_cut_short = saved_config_heading.starts_with(config) && exists(lock_file);
    if (config.starts_with(saved_config_heading) || is_cut_short) return;
  }
  for (const char* name : {metrics_file, config_file, model_file}) {
    if (!exists(name)) continue;
    try {
      read_metrics(folder / metrics_file, Keep::last);
      return;
    } catch (const RunError&) {
      throw InputError(folder.string(), " holds a ", name, " that Skerry did not write and would replace; ",
                       other_folder);
    }
  }
}

}  // namespace skerry
