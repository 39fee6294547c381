#pragma once

#include <functional>

namespace skerry {

/// Tries `work` in a child process first, and returns false if it crashes there or takes more than that much
/// CPU time. HDF5 can do either on a damaged file. What `work` throws is left for the real call to throw.
bool ends_by_itself(const std::function<void()>& work, double cpu_seconds);

}  // namespace skerry
