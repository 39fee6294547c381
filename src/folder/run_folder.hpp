#pragma once

#include <string>

#include "base/files.hpp"
#include "base/log.hpp"
#include "base/stopwatch.hpp"
#include "io/metrics.hpp"
#include "io/run_files.hpp"
#include "io/safetensors.hpp"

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
  void write_model(const NamedTensors& tensors, const Metadata& metadata) const;

  /// Replaces metrics.h5. Readers that hold the old file keep it.
  void publish(const Metrics& metrics);

  /// Sets a pace of publishing that costs under 0.5% of the run, however long that is.
  bool is_time_to_publish() const {
    return since_published_.seconds() >= std::max(1.0, 200 * publish_cost_s_);
  }

 private:
  fs::path path_;
  int lock_ = -1;
  Stopwatch since_published_;
  double publish_cost_s_ = 0;
};

/// Throws InputError if a run there would replace a file that is not Skerry's.
void require_no_foreign_files(const fs::path& folder);

}  // namespace skerry
