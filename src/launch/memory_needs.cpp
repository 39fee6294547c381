#include "launch/memory_needs.hpp"

#include <algorithm>
#include <cmath>

#include "base/units.hpp"
#include "io/metrics.hpp"
#include "kernels/fused.hpp"

namespace skerry {
namespace {

double model_bytes(const RunSpec& spec) { return static_cast<double>(spec.model.layouts().bytes()); }

// It comes to hold every client that has taken part. A run with no length may end long before that.
double client_store_bytes(const RunSpec& spec) {
  if (spec.strategy.client_state_bytes == 0 || !spec.settings.run.has_length()) return 0;
  const int64_t rounds =
      std::min(spec.steps / spec.traits.shortest_round + 1, spec.settings.run.rounds.value_or(spec.steps));
  const auto clients = static_cast<double>(spec.population->count());
  const double never_drawn = std::pow(1 - spec.nodes / clients, static_cast<double>(rounds));
  return clients * (1 - never_drawn) * spec.strategy.client_state_bytes;
}

// Each weight of each node also has tensors that view it, and a node has a stack. While it waits in a
// collective, it holds lists of the members.
double state_bytes(const RunSpec& spec, const RankShare& rank) {
  const bool has_collectives =
      !spec.traits.has_server &&
      std::ranges::any_of(spec.strategy.stages, [](const StageSpec& stage) { return !stage.syncs.empty(); });
  const double bookkeeping = 3e4 + 1500 * static_cast<double>(spec.model.layout().slots().size()) +
                             (has_collectives ? 10.0 * spec.nodes : 0);
  if (rank.nodes == 0) return 2 * model_bytes(spec);
  return rank.nodes * (2 * model_bytes(spec) + spec.strategy.node_state_bytes + bookkeeping) +
         spec.traits.model_copies_per_rank * model_bytes(spec) +
         (rank.is_root
              ? spec.strategy.master_state_bytes + spec.traits.model_copies_on_root * model_bytes(spec)
              : 0);
}

// A node's next batch is loaded before it lets go of the last.
double batch_bytes(const RunSpec& spec, const RankShare& rank) {
  const Batch example = spec.batches.data().train.front()->load(std::array<int64_t, 1>{0}, Key(0));
  const auto each = static_cast<double>(example.inputs.nbytes() + example.targets.nbytes());
  return (std::max(rank.nodes, 1) + 1) * static_cast<double>(spec.batches.largest_batch()) * each;
}

// The stages run one after another, and evaluations between the steps, so they all reuse the same room.
double scratch_bytes(const RunSpec& spec, const RankShare& rank) {
  const double model = model_bytes(spec);
  if (rank.nodes == 0) return model;  // the copy that it scores
  const double weighed_copies = spec.batches.weights().are_equal() ? 0 : rank.nodes;
  double most = (weighed_copies + (spec.strategy.master_scope ? 3 : 2)) * model;
  for (const StageSpec& stage : spec.strategy.stages) {
    const auto [working, held, gathered] = stage.scratch;
    most = std::max(most, std::max(2 * model, static_cast<double>(working)) +
                              rank.nodes * static_cast<double>(held) +
                              spec.nodes * static_cast<double>(gathered));
  }
  return most;
}

// A record has five numbers, and those of the series.
double record_bytes(const RunSpec& spec, const RankShare& rank) {
  double numbers = 5;
  for (const SeriesInfo& series : spec.strategy.series)
    numbers += series.is_per_node ? static_cast<double>(std::max<int64_t>(series.entries, 1)) : 0;
  return 8 * numbers * static_cast<double>(rank.nodes * spec.traits.updates_on_record);
}

double matrix_bytes(const RunSpec& spec) {
  return spec.settings.eval.keeps_matrices ? 8.0 * spec.nodes * spec.nodes : 0;
}

int64_t correlation_points(const RunSpec& spec) {
  const int64_t every = spec.settings.eval.correlation_every.steps;
  return every > 0 ? spec.steps / every - spec.first_step / every : 0;
}

// A block of the weights goes through several copies, and so does a matrix. Rank 0 also gets every rank's.
double correlation_bytes(const RunSpec& spec, const RankShare& rank) {
  if (correlation_points(spec) == 0 || spec.nodes == 1 || rank.nodes == 0) return 0;
  const double block = std::min(spec.nodes * model_bytes(spec), rank.is_on_cpu ? 0x1p22 : 0x1p25);
  return 7 * block + matrix_bytes(spec) * (rank.is_root ? 6 + 2 * rank.ranks : 3);
}

// The rows in memory reach their limit, or one correlation point beyond it, for which a column grows by as
// much again. Writing them makes three copies, and reading the history takes one file at a time.
double metrics_bytes(const RunSpec& spec) {
  double per_node = spec.traits.has_server ? 20 : 12;
  for (const SeriesInfo& series : spec.strategy.series)
    per_node += static_cast<double>(std::max<int64_t>(series.entries, 1));
  const double row = 8 * (per_node * spec.nodes + 12);
  const auto points = static_cast<double>(correlation_points(spec));
  const double whole =
      row * static_cast<double>(spec.steps - spec.first_step) + 2 * points * matrix_bytes(spec);
  const double first_limit = spec.settings.run.history_bytes;
  size_t files = 0;
  for (double moved = 0; moved < whole && files < 1000 && spec.settings.run.has_length(); ++files)
    moved += history_limit(first_limit, files);
  const double limit = history_limit(first_limit, files);
  const double point = points > 0 ? 2 * matrix_bytes(spec) : 0;
  return 4 * std::min(whole, limit + row + point) + point + (whole > limit ? limit : 0);
}

}  // namespace

// The loss holds the logits of only some positions at a time.
double activation_bytes(const RunSpec& spec, int64_t examples, bool is_on_cpu) {
  const RunSettings& run = spec.settings.run;
  const DataShape& shape = spec.batches.shape();
  const double each = spec.model.model().activation_bytes();
  const int64_t logits =
      each > 0 ? std::min<int64_t>(examples * shape.tokens, most_logit_rows) * shape.vocab : 0;
  const bool are_halved = run.precision == "bf16" && !(is_on_cpu && run.fused);
  return static_cast<double>(examples) * (are_halved ? 0.5 : 1) * each + 4 * static_cast<double>(logits);
}

std::vector<MemoryNeed> memory_needs(const RunSpec& spec, const RankShare& rank) {
  const int64_t examples = std::min(spec.settings.data.micro_batch.value_or(1), spec.batches.largest_batch());
  const std::string fewer_nodes = "use a smaller model, fewer nodes, or more devices";
  const std::string no_matrices = "set correlation.matrices to false, or correlation.every to 0";
  const bool has_matrices =
      correlation_points(spec) > 0 && matrix_bytes(spec) > spec.settings.run.history_bytes;
  return {{concat("the state of its nodes of ", format_count(spec.model.layout().size()), " parameters"),
           fewer_nodes, state_bytes(spec, rank)},
          {"frozen weights", "use a smaller model, or fewer ranks per device",
           rank.is_on_cpu ? 0 : spec.model.frozen_bytes()},
          {"the stages' messages and scratch", fewer_nodes, scratch_bytes(spec, rank)},
          // MPI receives into buffers of its own, and a device's gradients pass through the host.
          {"the sums of a node's ranks", "use a smaller model, or fewer ranks",
           rank.is_in_team ? (rank.is_on_cpu ? 2 : 3) * model_bytes(spec) : 0, /*is_on_host=*/true},
          {"batches", "lower data.batch or data.global-batch", batch_bytes(spec, rank)},
          {"correlations", no_matrices, correlation_bytes(spec, rank)},
          {"metrics", has_matrices ? no_matrices : "lower run.history-mb",
           rank.is_root ? metrics_bytes(spec) : 0, /*is_on_host=*/true},
          {"the records of its rounds", "shorten the rounds", record_bytes(spec, rank), /*is_on_host=*/true},
          {"the state of its clients", "use a smaller model, fewer clients, or fewer rounds",
           rank.is_root ? client_store_bytes(spec) : 0, /*is_on_host=*/true},
          {"activations", "lower data.micro-batch or model.context",
           activation_bytes(spec, examples, rank.is_on_cpu)}};
}

}  // namespace skerry
