#pragma once

#include <optional>
#include <string>
#include <vector>

#include "spec/run_spec.hpp"

namespace skerry {

/// One way to form pipelines and replicas from the machines that a plan's nodes stand for.
struct SiteArrangement {
  std::string name;
  Config config;
};

/// The fewest stages with which each holds its part of the state in the smallest of the run's nodes, if any
/// do.
std::optional<int> fewest_stages(const RunSpec& uncut);

/// Those with the fewest stages that fit, and with any more that leave no machine idle. The batch over all
/// nodes stays as it is, or grows until it divides. `config` is that of the uncut run.
std::vector<SiteArrangement> arrangements_of(const Config& config, const RunSpec& uncut);

}  // namespace skerry
