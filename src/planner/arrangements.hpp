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

/// The fewest stages for which enough of the run's nodes, or else all, can hold a stage's state, if any do.
std::optional<int> fewest_stages(const RunSpec& uncut);

/// Those with the fewest stages that fit, and with any more that leave no usable machine idle. The batch over
/// all nodes stays as it is, or grows until it divides. `config` is that of the uncut run.
std::vector<SiteArrangement> arrangements_of(const Config& config, const RunSpec& uncut);

}  // namespace skerry
