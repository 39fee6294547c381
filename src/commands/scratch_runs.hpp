#pragma once

#include <map>
#include <string>

#include "base/config.hpp"
#include "base/files.hpp"
#include "comm/world.hpp"
#include "io/metrics.hpp"

namespace skerry {

using Values = std::map<std::string, std::string>;

/// The config with these values laid over it.
Config with(Config config, const Values& values);

/// Short runs that a command makes to test something, in a folder that lasts as long as this object.
class ScratchRuns {
 public:
  /// All ranks call this. The folder is in the working directory, which hosts share, unlike /tmp.
  explicit ScratchRuns(const World& world);
  ScratchRuns(const ScratchRuns&) = delete;
  ScratchRuns& operator=(const ScratchRuns&) = delete;
  ~ScratchRuns();

  const fs::path& folder() const { return folder_; }

  /// A made-up text to train on.
  fs::path text() const { return folder_ / "text.txt"; }

  /// Trains or resumes the run of that name on the first `ranks` ranks, quietly. All ranks call this.
  void train(const std::string& name, const Config& config, int ranks) const;

  Metrics metrics(const std::string& name) const;

  /// The first dataset or checkpoint file whose bits differ between two runs that have stopped at the same
  /// step, or "". Without `measurements`, evaluations and correlations are left out.
  std::string first_difference(const std::string& reference, const std::string& name,
                               bool measurements) const;

 private:
  const World* world_;
  fs::path folder_;
};

}  // namespace skerry
