#pragma once

#include "base/config.hpp"
#include "base/log.hpp"
#include "comm/world.hpp"

namespace skerry {

/// Tests this installation on these ranks and their devices. Logs a line for each check, and a remedy for
/// each that fails, and returns whether all held. All ranks call this. Throws InputError for options that are
/// not about the launch. With `only_launch` it checks no more than that the ranks reach each other.
bool doctor(const Config& config, bool only_launch, const World& world, Log& log);

}  // namespace skerry
