#pragma once

#include <functional>

#include "skerry/tensor.hpp"

namespace skerry {

/// Saves the global random generators that a node's pass has seeded, and returns a function that puts them
/// back.
std::function<void()> save_generators(at::Device device);

}  // namespace skerry
