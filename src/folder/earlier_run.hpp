#pragma once

#include <optional>

#include "base/files.hpp"
#include "io/metrics.hpp"
#include "plan/run_spec.hpp"

namespace skerry {

/// The metrics of the run that is in the folder already, if any. Throws InputError if they cannot be read.
std::optional<Metrics> earlier_run(const fs::path& folder);

/// Throws InputError, naming the options that differ, unless `earlier` is from the planned run.
void require_same_run(const RunSpec& spec, const Options& options, const Metrics& earlier);

/// Throws InputError if the run would replace a file that it reads.
void require_inputs_elsewhere(const RunSpec& spec);

}  // namespace skerry
