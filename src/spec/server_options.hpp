#pragma once

#include "network/scheduler.hpp"
#include "spec/cohort_settings.hpp"
#include "spec/server_channel.hpp"

// The options that a stage gets with the server that holds the model.

namespace skerry {

ProtocolKind read_protocol(const Section& options, const AsyncRounds& defaults,
                           const std::optional<CohortSettings>& cohort);

/// Reads the number of fragments, and deals the tensors into them: largest first, each into the lightest.
std::vector<Selection> read_fragments(const Section& options, const AsyncRounds& defaults,
                                      const Layout& layout);

/// There is a channel for each fragment.
Pace read_quorum(const Section& options, const AsyncRounds& defaults, int nodes,
                 const std::vector<ServerChannel>& channels);

Pace read_pairing(const Section& options, const AsyncRounds& defaults, int nodes,
                  const ServerChannel& channel, const Key& key);

/// For the protocols `arrivals` and `cohort`. The sizes are those of the weights alone.
Pace read_pace(const Section& options, const AsyncRounds& defaults, ProtocolKind protocol,
               const std::optional<CohortSettings>& cohort, const ServerChannel& channel, bool has_clients);

}  // namespace skerry
