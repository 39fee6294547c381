#include "engine/team_pass.hpp"

#include <exception>

#include "engine/generators.hpp"

namespace skerry {
namespace {

struct PassReport {
  PassSums::Numbers sums;
  std::vector<size_t> reached;  // the weights that got a gradient, if the model may skip some

  static auto fields(auto& self) { return std::tie(self.sums, self.reached); }
};

// The others wait for this member's gradients, so it sends them even if its passes fail.
PassSums add_to_leader(Team& team, const Replica& replica,
                       const std::function<PassSums(const OnFinalGradients&)>& passes) {
  BucketedSum& sum = team.gradient_sum();
  sum.begin(replica.grads());
  std::optional<PassSums> sums;
  try {
    sums = passes([&](int64_t offset) { sum.release_from(offset); });
  } catch (const std::exception&) {
    sum.finish();
    throw;
  }
  sum.finish();
  return *sums;
}

}  // namespace

Tensor lead_pass(Team& team, const PassOrder& order, const RunSpec& spec, const ModelRunner& runner,
                 const Replica& replica, const MicroBatches& share, SeriesSink& sink) {
  team.summon({Team::Task::pass, pack(order)});
  PassSums sums(share.weight);
  const std::vector<std::string> reports = team.work_on(replica.state(), [&] {
    sums = add_to_leader(team, replica, [&](const OnFinalGradients& on_final) {
      return runner.backward_parts(replica, share, order.key(spec), on_final);
    });
    return pack(PassReport());
  });
  for (const std::string& packed : reports) {
    const auto report = unpack<PassReport>(packed);
    sums.add(report.sums, runner.device());
    for (const size_t weight : report.reached) replica.mark_reached(weight);
  }
  return sums.finish(replica.grads(), &sink);
}

PassHelper::PassHelper(Team& team, int node, const RunSpec& spec, const ModelRunner& runner,
                       const Replica& replica, MicroBatch micro_batch)
    : team_(&team),
      spec_(&spec),
      runner_(&runner),
      replica_(&replica),
      micro_batch_(std::move(micro_batch)),
      source_(spec.batches),
      batches_(source_, node, runner, spec.corruption) {}

void PassHelper::help(const PassOrder& order, const std::function<void()>& require_sound) {
  source_.start_after(order.data_step, order.data_position);
  team_->work_on(replica_->state(), [&] {
    const std::vector<int64_t> before =
        runner_->module() != nullptr ? replica_->grad_versions() : std::vector<int64_t>();
    const PassSums sums = add_to_leader(*team_, *replica_, [&](const OnFinalGradients& on_final) {
      const MicroBatches& share = batches_.load(order.step, order.turn, micro_batch_).micro_batches;
      seed_python_generators(*spec_, order.key(*spec_));
      return runner_->backward_parts(*replica_, share, order.key(*spec_), on_final);
    });
    PassReport report{sums.numbers(), {}};
    const std::vector<int64_t> after = replica_->grad_versions();
    for (size_t weight = 0; weight < before.size(); ++weight) {
      if (after[weight] != before[weight]) report.reached.push_back(weight);
    }
    require_sound();
    return pack(report);
  });
  // If this fails, the next pass loads again, and reports it.
  try {
    if (order.loads_next) batches_.load(order.step + 1, order.turn, micro_batch_);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch)
  }
}

}  // namespace skerry
