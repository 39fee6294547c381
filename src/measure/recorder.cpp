#include "measure/recorder.hpp"

#include <torch/version.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "base/slurm.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "comm/mpi_session.hpp"
#include "io/run_files.hpp"
#include "measure/trace.hpp"
#include "skerry/version.hpp"

namespace skerry {
namespace {

using Type = Column::Type;

void require_free_name(const SeriesInfo& series) {
  static const std::set<std::string> groups{"data", "trace", "merge", "train",  "eval",  "correlation",
                                            "comm", "time",  "ranks", "config", "inputs"};
  static const std::set<std::string> axes{"", "step", "node", "other_node"};
  if (groups.contains(series.stage) || axes.contains(series.name) ||
      series.name.find('/') != std::string::npos) {
    throw InputError("metrics.h5 has no room for the series ", series.stage, "/", series.name,
                     "; rename it or its stage");
  }
}

template <class Field>
std::vector<double> row_of(const std::vector<const StepRecord*>& by_node, const Field& field) {
  std::vector<double> row;
  row.reserve(by_node.size());
  for (const StepRecord* record : by_node) row.push_back(std::invoke(field, *record));
  return row;
}

}  // namespace

Recorder::Recorder(const RunSpec& spec, const Launch& launch, const World& world)
    : spec_(&spec),
      stage_names_(spec.strategy.names()),
      metrics_{.attributes = {{"status", "running"},
                              {"skerry_version", version},
                              {"libtorch_version", TORCH_VERSION},
                              {"mpi_version", mpi_version()},
                              {"stages", join(stage_names_)},
                              {"step_flops", format_real(spec.step_flops)},
                              {"processor", launch.hardware.processor},
                              {"slurm_job", slurm_job()}},
               .config = format_ini(resolved_options(spec, launch).resolved()),
               .inputs = format_ini(fingerprints(spec.inputs)),
               .effects = format_ini(resolved_options(spec, launch).effects()),
               .hosts = world.hosts(),
               .devices = launch.hardware.device_names,
               .nodes = spec.nodes,
               .columns = {}} {
  metrics_.declare("train/lr", Type::float64, 0, "learning rate");
  metrics_.declare("train/tokens", Type::int64, 0, "tokens so far, over all nodes");
  metrics_.declare("train/examples", Type::int64, 0, "examples so far, over all nodes");
  metrics_.declare("train/loss", Type::float32, 1, "training loss before the update");
  metrics_.declare("train/grad_norm", Type::float32, 1, "gradient norm before clipping");
  metrics_.declare("eval/global_loss", Type::float64, 0, "validation loss of the averaged model");
  metrics_.declare("eval/local_loss", Type::float64, 0, "validation loss of node 0");
  metrics_.declare("correlation/mean", Type::float64, 0, "mean correlation over pairs of nodes");
  metrics_.declare("correlation/matrix", Type::float64, 2, "Pearson correlation of the weights");
  metrics_.declare("correlation/drift", Type::float64, 1, "distance from the averaged model");
  metrics_.declare("comm/bytes", Type::int64, 1, "bytes given to collectives");
  metrics_.declare("time/wall", Type::float64, 0, "seconds since the first step began");
  metrics_.declare("train/live", Type::int64, 1, "1 if the node took part in the step");
  metrics_.declare("merge/bytes", Type::int64, 0, "bytes per node to average the replicas");
  for (const auto& [stage, forecast] : spec.strategy.forecasts) declare_stage_bytes(stage);
  if (spec.settings.failures.any()) declare_stage_bytes(stage_names_.back());
  metrics_.declare("data/examples", Type::float64, 1, "training examples that the node has");
  metrics_.append("data/step", 0);
  metrics_.append("data/examples", spec.batches.shares());
  declare_trace(metrics_);
  timeline_.emplace(spec.network, metrics_);
  for (const SeriesInfo& series : spec.strategy.series) {
    require_free_name(series);
    metrics_.declare(concat(series.stage, "/", series.name),
                     series.type == SeriesType::integer ? Type::int64 : Type::float64, 1, series.description);
  }
}

// A stage that announced no sync gets its column when it first sends.
void Recorder::declare_stage_bytes(const std::string& stage) {
  const std::string path = "comm/bytes_" + stage;
  if (metrics_.columns.contains(path)) return;
  metrics_.declare(path, Type::int64, 1, concat("bytes that the stage ", stage, " gave to collectives"));
  metrics_.values(path).resize(metrics_.values("comm/bytes").size());
}

void Recorder::continue_from(const Metrics& earlier) {
  for (const auto& [path, column] : earlier.columns) metrics_.columns[path] = column;
  timeline_.emplace(spec_->network, metrics_).update();
}

void Recorder::add_step(int64_t step, const std::vector<const StepRecord*>& by_node, double wall_s) {
  const auto live = std::ranges::count(by_node, true, &StepRecord::live);
  const double examples = (step == 1 ? 0 : metrics_.values("train/examples").back()) +
                          static_cast<double>(live * spec_->batches.batch());
  for (const char* path : {"train/step", "comm/step", "time/step"})
    metrics_.append(path, static_cast<double>(step));
  metrics_.append("train/lr", spec_->settings.schedule.lr_at(step, spec_->steps));
  metrics_.append("train/examples", examples);
  metrics_.append("train/tokens", examples * static_cast<double>(spec_->batches.shape().tokens));
  metrics_.append("train/live", row_of(by_node, &StepRecord::live));
  metrics_.append("train/loss", row_of(by_node, &StepRecord::loss));
  metrics_.append("train/grad_norm", row_of(by_node, &StepRecord::grad_norm));
  metrics_.append("time/wall", wall_s);
  add_traffic(step, by_node);
  add_series(step, by_node);
  timeline_->update();
}

void Recorder::add_traffic(int64_t step, const std::vector<const StepRecord*>& by_node) {
  const size_t row = metrics_.values("comm/bytes").size();
  for (auto& [path, column] : metrics_.columns) {
    if (path.starts_with("comm/bytes")) column.values.resize(row + by_node.size());
  }
  std::vector<const std::vector<Transfer>*> accounts;
  accounts.reserve(by_node.size());
  for (const StepRecord* record : by_node) accounts.push_back(&record->account);
  const std::vector<Transfer> transfers = join_accounts(accounts);
  for (const Transfer& transfer : transfers) {
    declare_stage_bytes(stage_names_[transfer.stage]);
    for (auto* values :
         {&metrics_.values("comm/bytes"), &metrics_.values("comm/bytes_" + stage_names_[transfer.stage])}) {
      for (size_t i = 0; i < transfer.members.size(); ++i)
        (*values)[row + transfer.members[i]] += static_cast<double>(transfer.bytes[i]);
    }
  }
  append_to_trace(metrics_, step, transfers);
}

void Recorder::add_series(int64_t step, const std::vector<const StepRecord*>& by_node) {
  std::vector<std::vector<double>> rows;
  std::set<std::string> active_stages;
  for (size_t i = 0; i < spec_->strategy.series.size(); ++i) {
    rows.push_back(row_of(by_node, [i](const StepRecord& record) { return record.series[i]; }));
    if (!std::ranges::all_of(rows[i], [](double value) { return std::isnan(value); }))
      active_stages.insert(spec_->strategy.series[i].stage);
  }
  for (const std::string& stage : active_stages) metrics_.append(stage + "/step", static_cast<double>(step));
  for (size_t i = 0; i < rows.size(); ++i) {
    const SeriesInfo& series = spec_->strategy.series[i];
    if (active_stages.contains(series.stage))
      metrics_.append(concat(series.stage, "/", series.name), rows[i]);
  }
}

void Recorder::add_evaluation(int64_t step, const Evaluation& evaluation) {
  metrics_.append("eval/step", static_cast<double>(step));
  const Score local = evaluation.local.value_or(Score{NAN, NAN});
  metrics_.append("eval/global_loss", evaluation.global.loss);
  metrics_.append("eval/local_loss", local.loss);
  if (step == 0 && !std::isnan(evaluation.global.accuracy)) {
    metrics_.declare("eval/global_accuracy", Type::float64, 0, "validation accuracy of the averaged model");
    metrics_.declare("eval/local_accuracy", Type::float64, 0, "validation accuracy of node 0");
  }
  if (!metrics_.columns.contains("eval/global_accuracy")) return;
  metrics_.append("eval/global_accuracy", evaluation.global.accuracy);
  metrics_.append("eval/local_accuracy", local.accuracy);
}

void Recorder::add_correlation(int64_t step, const Correlation& correlation) {
  metrics_.append("correlation/step", static_cast<double>(step));
  metrics_.append("correlation/mean", correlation.mean);
  metrics_.append("correlation/matrix", correlation.matrix);
  metrics_.append("correlation/drift", correlation.drift);
}

void Recorder::add_merge(int64_t step, int64_t bytes) {
  metrics_.append("merge/step", static_cast<double>(step));
  metrics_.append("merge/bytes", static_cast<double>(bytes));
  timeline_->update();
}

void Recorder::publish(const std::string& status) {
  const Stopwatch stopwatch;
  metrics_.attributes["status"] = status;
  write_atomically(spec_->settings.run.out / metrics_file, encode_metrics(metrics_));
  publish_cost_s_ = stopwatch.seconds();
  since_published_.restart();
}

void Recorder::publish_if_due() {
  if (since_published_.seconds() >= std::max(1.0, 200 * publish_cost_s_)) publish("running");
}

}  // namespace skerry
