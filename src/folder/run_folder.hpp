#pragma once

#include <string>

#include "base/files.hpp"
#include "base/log.hpp"
#include "io/run_files.hpp"

namespace skerry {

/// The folder run.out, held by rank 0 against other runs for as long as this lives.
class RunFolder {
 public:
  /// Creates the folder if needed. Throws InputError if it cannot be used, or is in use.
  RunFolder(fs::path path, Log& log);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  /// Removes Skerry's own files, and no others.
  void clear() const;

  void write_config(const std::string& resolved) const;

 private:
  fs::path path_;
  int lock_ = -1;
};

/// Throws InputError if a run there would replace a file that is not Skerry's.
void require_no_foreign_files(const fs::path& folder);

}  // namespace skerry
