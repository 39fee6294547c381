#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

namespace skerry {

/// The files that a path stands for: itself, those of a folder, or those that match the * and ? in its last
/// part. Numbers in their names count as numbers, so chunk_2 comes before chunk_10. A folder's files are
/// its .npy and .bin files, or else its .txt files.
std::vector<std::filesystem::path> files_at(const std::filesystem::path& path);

/// The most bytes of each of these files that fingerprint() should read whole: all of them if they have at
/// most 256 MiB together, and otherwise an equal share of that.
size_t whole_file_limit(const std::vector<std::filesystem::path>& files);

/// The limit that the first release used even for small sets, whose stored fingerprints must still match.
size_t equal_share_limit(const std::vector<std::filesystem::path>& files);

/// Identifies the files' contents in bounded time. Of a file beyond `whole_limit` it reads evenly spaced
/// samples.
std::string fingerprint(const std::vector<std::filesystem::path>& files, size_t whole_limit);

/// What the file system says of a file, which changes whenever the file does. All 0 for one that is missing.
struct FileStamp {
  uint64_t inode = 0;
  int64_t bytes = 0;
  int64_t changed_ns = 0;

  bool operator==(const FileStamp&) const = default;
};

std::vector<FileStamp> stamps_of(const std::vector<std::filesystem::path>& files);

}  // namespace skerry
