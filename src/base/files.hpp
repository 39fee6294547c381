#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace skerry {

namespace fs = std::filesystem;

/// In any case of letters. `extension` is as in ".npy".
bool has_extension(const fs::path& path, const char* extension);

/// The folder that holds libskerry.so.
fs::path library_folder();

/// A whole file, read-only and paged in on demand. Throws InputError if it cannot be read.
class MappedFile {
 public:
  explicit MappedFile(const fs::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return {static_cast<const char*>(data_), size_}; }

  /// Stops what has been read so far from counting as this process's memory. It stays readable.
  void release_pages() const;

 private:
  void* data_ = nullptr;
  size_t size_ = 0;
};

/// The contents of a small file or a pipe. Throws InputError if it cannot be read.
std::string read_file(const fs::path& path);

/// A path with a leading "~/" replaced, as a shell would.
fs::path expand_home(const std::string& text);

/// Where Skerry keeps what it can make again.
fs::path cache_folder();

/// CRC-32, continuing from `so_far`.
uint32_t checksum(std::string_view bytes, uint32_t so_far = 0);

using ByteSink = std::function<void(std::string_view)>;

/// Writes what `fill` gives to a private file, syncs it and renames it to `path`, so that a reader or a
/// crash sees the old file or the new one, whole. Returns the checksum. Throws RunError.
uint32_t write_atomically(const fs::path& path, const std::function<void(const ByteSink&)>& fill);
uint32_t write_atomically(const fs::path& path, std::string_view bytes);

/// The same for a file that `write` makes by itself, at the path that it is given.
void replace_atomically(const fs::path& path, const std::function<void(const fs::path&)>& write);

/// Gives a file that never changes a second name, or a copy where the file system has no hard links.
void link_or_copy(const fs::path& from, const fs::path& to);

/// Where write_atomically builds `path`.
fs::path partial_path(const fs::path& path);

/// Makes the folder's new names survive a power cut.
void sync_folder(const fs::path& folder);

/// Like fs::create_directories, but throws a RunError that a user can act on.
void make_folder(const fs::path& folder);

}  // namespace skerry
