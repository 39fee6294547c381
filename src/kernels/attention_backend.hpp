#pragma once

#include <functional>
#include <string>

namespace skerry {

/// The backend that builds the whole matrix of attention weights, and is by far the slowest.
inline constexpr const char* slow_attention = "math";

/// Runs `work`, and names the attention backends that it used on this thread: skerry, flash, efficient, cudnn
/// or math, with commas between several, or else none. It watches the operations, so it serves any model.
std::string attention_used_in(const std::function<void()>& work);

}  // namespace skerry
