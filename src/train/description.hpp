#pragma once

#include "io/metrics.hpp"
#include "io/safetensors_header.hpp"
#include "launch/launch.hpp"

namespace skerry {

/// The attributes that name what decides a run's last bits, beside its options.
std::map<std::string, std::string> describe_platform(const Hardware& hardware);

/// All that metrics.h5 says of this start of the run, with no rows yet.
Metrics describe_run(const RunSpec& spec, const Launch& launch, const World& world, const std::string& id);

/// The metadata of model.safetensors.
Metadata describe_model(const RunSpec& spec);

}  // namespace skerry
