#include "base/files.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "base/strings.hpp"
#include "skerry/error.hpp"

namespace skerry {
namespace {

class Descriptor {
 public:
  Descriptor(const fs::path& path, int flags) : number_(::open(path.c_str(), flags | O_CLOEXEC, 0666)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { close(); }

  int number() const { return number_; }
  bool close() { return number_ < 0 || ::close(std::exchange(number_, -1)) == 0; }

 private:
  int number_;
};

[[noreturn]] void cannot_read(const fs::path& path, int cause) {
  throw InputError("cannot read ", path, ": ", std::strerror(cause));
}

[[noreturn]] void cannot_write(const fs::path& path, int cause) {
  const bool full = cause == ENOSPC || cause == EDQUOT;
  throw RunError(
      "cannot write ", path, ": ", std::strerror(cause),
      full ? "; free some space and run the same command again, without --overwrite, to resume" : "");
}

// Has `write` fill an empty private file, which then takes the place of `path`.
void with_partial(const fs::path& path, const std::function<void(const Descriptor&)>& write) {
  const fs::path partial = partial_path(path);
  try {
    Descriptor file(partial, O_WRONLY | O_CREAT | O_TRUNC);
    if (file.number() < 0) cannot_write(path, errno);
    write(file);
    // Network file systems report a full disk only here.
    if ((::fsync(file.number()) != 0 && errno != EINVAL) || !file.close()) cannot_write(path, errno);
    if (::rename(partial.c_str(), path.c_str()) != 0) cannot_write(path, errno);
  } catch (...) {
    ::unlink(partial.c_str());
    throw;
  }
}

}  // namespace

MappedFile::MappedFile(const fs::path& path) {
  const Descriptor file(path, O_RDONLY | O_NONBLOCK);
  struct stat status{};
  if (file.number() < 0 || ::fstat(file.number(), &status) != 0) cannot_read(path, errno);
  if (!S_ISREG(status.st_mode))
    throw InputError("cannot read ", path, ": it is a folder or a pipe, not a file");
  if (status.st_size == 0) return;
  void* data = ::mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (data == MAP_FAILED && errno == ENOMEM) {
    throw InputError(
        "cannot read ", path,
        ", since the process cannot map any more. Linux allows about 65,000 files (vm.max_map_count), "
        "so join small shards into larger ones; or raise ulimit -v");
  }
  if (data == MAP_FAILED) cannot_read(path, errno);
  data_ = data;
  size_ = status.st_size;
}

MappedFile::~MappedFile() {
  if (data_ != nullptr) ::munmap(data_, size_);
}

void MappedFile::release_pages() const { ::madvise(data_, size_, MADV_DONTNEED); }

std::string read_file(const fs::path& path) {
  const Descriptor file(path, O_RDONLY);
  if (file.number() < 0) cannot_read(path, errno);
  std::string bytes;
  std::array<char, 65536> buffer{};
  while (const ssize_t count = ::read(file.number(), buffer.data(), buffer.size())) {
    if (count < 0 && errno != EINTR) cannot_read(path, errno);
    if (count > 0) bytes.append(buffer.data(), count);
  }
  return bytes;
}

fs::path expand_home(const std::string& text) {
  const char* home = std::getenv("HOME");
  return home != nullptr && text.starts_with("~/") ? fs::path(home) / text.substr(2) : fs::path(text);
}

fs::path cache_folder() {
  if (const char* own = std::getenv("SKERRY_CACHE")) return own;
  const char* shared = std::getenv("XDG_CACHE_HOME");
  return (shared == nullptr ? expand_home("~/.cache") : fs::path(shared)) / "skerry";
}

uint32_t checksum(std::string_view bytes, uint32_t so_far) {
  if (bytes.empty()) return so_far;  // zlib starts over at a null pointer
  return ::crc32_z(so_far, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

fs::path partial_path(const fs::path& path) {
  return path.parent_path() / ("." + path.filename().string() + ".partial");
}

void replace_atomically(const fs::path& path, const std::function<void(const fs::path&)>& write) {
  with_partial(path, [&](const Descriptor& /*file*/) { write(partial_path(path)); });
}

void link_or_copy(const fs::path& from, const fs::path& to) {
  std::error_code refused;
  fs::create_hard_link(from, to, refused);
  if (refused) write_atomically(to, MappedFile(from).bytes());
}

uint32_t write_atomically(const fs::path& path, const std::function<void(const ByteSink&)>& fill) {
  uint32_t sum = 0;
  with_partial(path, [&](const Descriptor& file) {
    fill([&](std::string_view bytes) {
      sum = checksum(bytes, sum);
      while (!bytes.empty()) {
        const ssize_t count = ::write(file.number(), bytes.data(), bytes.size());
        if (count < 0 && errno != EINTR) cannot_write(path, errno);
        if (count > 0) bytes.remove_prefix(count);
      }
    });
  });
  return sum;
}

uint32_t write_atomically(const fs::path& path, std::string_view bytes) {
  return write_atomically(path, [&](const ByteSink& sink) { sink(bytes); });
}

void sync_folder(const fs::path& folder) {
  const Descriptor file(folder, O_RDONLY | O_DIRECTORY);
  if (file.number() >= 0) ::fsync(file.number());  // best effort: not every file system can
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) cannot_write(folder, error.value());
}

fs::path library_folder() {
  Dl_info self{};
  ::dladdr(reinterpret_cast<void*>(&library_folder), &self);
  return fs::absolute(self.dli_fname).parent_path();
}

bool has_extension(const fs::path& path, const char* extension) {
  return keyword(path.extension().string()) == extension;
}

}  // namespace skerry
