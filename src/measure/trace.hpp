#pragma once

#include <vector>

#include "io/metrics.hpp"
#include "network/transfer.hpp"

// The group trace/ of metrics.h5: every billed collective, from which times on any network follow.
// A row holds transfers that share no node, such as all the islands of one sync.

namespace skerry {

void declare_trace(Metrics& metrics);
void append_to_trace(Metrics& metrics, int64_t step, const std::vector<Transfer>& transfers);

/// The transfers of `step`, whose first row is `row`. Moves `row` past them.
std::vector<Transfer> read_trace(const Metrics& metrics, int64_t step, size_t& row);

}  // namespace skerry
