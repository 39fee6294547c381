#include "spec/protocols/protocol.hpp"

#include "spec/run_spec.hpp"

namespace skerry {

std::unique_ptr<const Protocol> Protocol::of(const RunSpec& spec, const StrategySpec& strategy) {
  if (strategy.protocol() == ProtocolKind::lockstep) return make_lockstep_protocol(spec, strategy);
  if (strategy.protocol() == ProtocolKind::cohort) return make_cohort_protocol(spec, strategy);
  return make_arrival_protocol(spec, strategy);
}

Pace pace_of(const RunSpec& spec, const StrategySpec& strategy) {
  const int64_t messages = std::ranges::count_if(strategy.stages, &StageSpec::has_round_message);
  Pace pace = strategy.server->pace;
  const int64_t buffers = pace.pairing ? 0 : spec.model.layouts().buffer_bytes();  // peers keep their own
  const int64_t more = buffers + messages * 4 * spec.model.layout().size();
  pace.upload_bytes += more;
  pace.download_bytes += more;
  if (pace.quorum) {
    pace.quorum->fragments.front().upload += more;
    pace.quorum->fragments.front().download += more;
    for (size_t i = 0; i < pace.quorum->fragments.size(); ++i)
      pace.quorum->fragments[i].whole =
          4 * strategy.server->fragments[i].layout().size() + (i == 0 ? more : 0);
  }
  pace.work = strategy.work[strategy.server_stage()];
  pace.relay_bytes = spec.model.layouts().bytes();
  for (int node = 0; node < spec.nodes; ++node) pace.batches.push_back(spec.batches.batch(node));
  return pace;
}

Membership Protocol::membership() const { return spec_->membership; }

bool Protocol::continues(const Trunk& trunk, bool /*has_same_data*/) const {
  return !trunk.metrics().has_rounds_under_way() &&
         membership().live_nodes() == trunk.checkpoint().live_nodes();
}

}  // namespace skerry
