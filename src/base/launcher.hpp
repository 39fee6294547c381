#pragma once

#include <sys/types.h>

#include <optional>

namespace skerry {

/// The process id of the mpirun that started this rank, if it is on this host.
std::optional<pid_t> local_mpirun();

}  // namespace skerry
