#pragma once

#include <string>

#include "io/metrics.hpp"
#include "launch/launch.hpp"
#include "spec/run_spec.hpp"

namespace skerry {

/// What is about to run.
std::string opening_summary(const RunSpec& spec, const Launch& launch, const World& world);

/// The simulated time, and what it went to. `format` writes a number of seconds with its unit.
std::string simulated_summary(const Metrics& metrics, std::string (*format)(double));

/// What came of a finished run.
std::string closing_summary(const Metrics& metrics, const std::filesystem::path& out);

}  // namespace skerry
