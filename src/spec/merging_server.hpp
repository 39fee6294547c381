#pragma once

#include <memory>
#include <vector>

#include "skerry/merge.hpp"

namespace skerry {

/// Puts the chosen merge rule in front of a server's own rule, which then gets the merged change in place of
/// the mean. `senders` are the nodes that report to this server, ascending.
std::unique_ptr<AsyncServer> with_merge_rule(std::unique_ptr<AsyncServer> server, Setup& setup,
                                             const MergeChoice& choice, bool takes_weights,
                                             std::vector<int> senders = {});

}  // namespace skerry
