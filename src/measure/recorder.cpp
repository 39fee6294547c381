#include "measure/recorder.hpp"

#include <algorithm>
#include <cmath>
#include <set>

#include "measure/client_records.hpp"
#include "measure/fields.hpp"
#include "measure/trace.hpp"

namespace skerry {
namespace {

using Type = Column::Type;

const Fields<StepEvent> step_fields{
    {"train/lr", Type::float64, 0, "learning rate", [](const StepEvent& e) { return one(e.lr); }},
    {"train/live", Type::int64, 1, "1 if the node took part in the step",
     [](const StepEvent& e) { return Row(e.live.begin(), e.live.end()); }},
    {"train/loss", Type::float32, 1, "training loss before the update",
     [](const StepEvent& e) { return e.losses; }},
    {"train/grad_norm", Type::float32, 1, "gradient norm before clipping",
     [](const StepEvent& e) { return e.grad_norms; }}};

const Fields<Totals> total_fields{{"train/tokens", Type::int64, 0, "tokens so far, over all nodes",
                                   [](const Totals& t) { return one(t.tokens); }},
                                  {"train/examples", Type::int64, 0, "examples so far, over all nodes",
                                   [](const Totals& t) { return one(t.examples); }},
                                  {"time/wall", Type::float64, 0, "seconds since the first step began",
                                   [](const Totals& t) { return one(t.wall_s); }}};

const Fields<Evaluation> loss_fields{
    {"eval/global_loss", Type::float64, 0, "validation loss of the averaged model",
     [](const Evaluation& e) { return one(e.global.loss); }},
    {"eval/local_loss", Type::float64, 0, "validation loss of node 0",
     [](const Evaluation& e) { return one(e.local ? e.local->loss : NAN); }}};

const Fields<Evaluation> accuracy_fields{
    {"eval/global_accuracy", Type::float64, 0, "validation accuracy of the averaged model",
     [](const Evaluation& e) { return one(e.global.accuracy); }},
    {"eval/local_accuracy", Type::float64, 0, "validation accuracy of node 0",
     [](const Evaluation& e) { return one(e.local ? e.local->accuracy : NAN); }}};

const Fields<Score> master_fields{{"eval/master_loss", Type::float64, 0, "validation loss of the master",
                                   [](const Score& s) { return one(s.loss); }}};

const Fields<Correlation> correlation_fields{
    {"correlation/mean", Type::float64, 0, "mean correlation over pairs of nodes",
     [](const Correlation& c) { return one(c.mean); }},
    {"correlation/drift", Type::float64, 1, "distance from the averaged model",
     [](const Correlation& c) { return c.drift; }}};

const Fields<Correlation> before_sync_fields{
    {"correlation/mean_before_sync", Type::float64, 0, "mean correlation just before the step's sync",
     [](const Correlation& c) { return one(c.mean); }},
    {"correlation/drift_before_sync", Type::float64, 1,
     "distance from the averaged model just before the step's sync",
     [](const Correlation& c) { return c.drift; }}};

Row matrix_of(const Correlation& correlation) { return correlation.matrix; }

const Fields<Correlation> matrix_fields{
    {"correlation/matrix", Type::float64, 2, "Pearson correlation of the weights", matrix_of}};

const Fields<Correlation> matrix_before_sync_fields{{"correlation/matrix_before_sync", Type::float64, 2,
                                                     "Pearson correlation just before the step's sync",
                                                     matrix_of}};

const Fields<int64_t> merge_fields{{"merge/bytes", Type::int64, 0, "bytes per node to average the replicas",
                                    [](const int64_t& bytes) { return one(bytes); }}};

const Fields<BatchSource> data_fields{{"data/examples", Type::float64, 1,
                                       "training examples that the node has",
                                       [](const BatchSource& batches) { return batches.shares(); }}};

}  // namespace

Recorder::Recorder(const RunSpec& spec, Metrics metrics)
    : stage_names_(spec.strategy.names()), series_(spec.strategy.series), metrics_(std::move(metrics)) {
  declare(metrics_, step_fields);
  declare(metrics_, total_fields);
  declare(metrics_, loss_fields);
  if (spec.strategy.master_scope) declare(metrics_, master_fields);
  declare(metrics_, correlation_fields);
  declare(metrics_, before_sync_fields);
  if (spec.settings.eval.keeps_matrices) {
    declare(metrics_, matrix_fields);
    declare(metrics_, matrix_before_sync_fields);
  }
  declare(metrics_, merge_fields);
  declare(metrics_, data_fields);
  if (metrics_.values("data/step").empty())
    fill(metrics_, data_fields, metrics_.add_row("data", spec.first_step), spec.batches);
  record_partition(spec, metrics_);

  metrics_.declare("comm/bytes", Type::int64, 1, "bytes given to collectives");
  for (const StageSpec& stage : spec.strategy.stages) {
    if (!stage.syncs.empty()) declare_stage_bytes(stage.name);
  }
  if (spec.settings.failures.any()) declare_stage_bytes(stage_names_.back());
  declare_trace(metrics_);
  for (const SeriesInfo& series : series_) {
    metrics_.declare(series.path(), series.type == SeriesType::integer ? Type::int64 : Type::float64,
                     series.is_per_node ? 1 : 0, series.description, series.entries);
  }
  timeline_ = Timeline::of(metrics_, spec.network, series_);
  if (spec.traits.has_server && !spec.traits.model_is_mean)
    metrics_.columns.at("eval/global_loss").description = "validation loss of the server";
}

// A stage that announced no sync gets its column when it first sends.
void Recorder::declare_stage_bytes(const std::string& stage) {
  const std::string path = "comm/bytes_" + stage;
  if (metrics_.columns.contains(path)) return;
  metrics_.declare(path, Type::int64, 1, concat("bytes that the stage ", stage, " gave to collectives"),
                   /*entries=*/0, /*blank=*/0);
}

void Recorder::add_step(const StepEvent& event, const Totals& totals) {
  timeline_->add_step(event, [&](const StepEvent& of_nodes) { return add_rows(of_nodes, totals); });
}

size_t Recorder::add_rows(const StepEvent& event, const Totals& totals) {
  const size_t row = metrics_.add_row("train", event.step);
  metrics_.add_row("time", event.step);
  fill(metrics_, step_fields, row, event);
  fill(metrics_, total_fields, row, totals);
  add_traffic(event);
  add_series(event);
  return row;
}

void Recorder::add_traffic(const StepEvent& event) {
  const size_t start = metrics_.add_row("comm", event.step, /*value=*/0) * metrics_.nodes;
  for (const Transfer& transfer : event.transfers) {
    declare_stage_bytes(stage_names_[transfer.stage]);
    for (auto* values :
         {&metrics_.values("comm/bytes"), &metrics_.values("comm/bytes_" + stage_names_[transfer.stage])}) {
      for (size_t i = 0; i < transfer.members.size(); ++i)
        (*values)[start + transfer.members[i]] += static_cast<double>(transfer.bytes[i]);
    }
  }
  append_to_trace(metrics_, event.step, event.transfers);
}

// A stage's series share one row, in each step in which any of them was recorded.
void Recorder::add_series(const StepEvent& event) {
  std::map<std::string, size_t> rows;
  for (const auto& [i, values] : event.series) {
    if (std::ranges::all_of(values, [](double value) { return std::isnan(value); })) continue;
    const std::string& stage = series_[i].stage;
    if (!rows.contains(stage)) rows[stage] = metrics_.add_row(stage, event.step);
    metrics_.set(series_[i].path(), rows[stage], values);
  }
}

void Recorder::add_evaluation(int64_t step, const Evaluation& evaluation) {
  const size_t row = metrics_.add_row("eval", step);
  fill(metrics_, loss_fields, row, evaluation);
  if (evaluation.master) fill(metrics_, master_fields, row, *evaluation.master);
  record_client_scores(evaluation.clients, step, row, metrics_);
  if (std::isnan(evaluation.global.accuracy)) return;
  declare(metrics_, accuracy_fields);
  fill(metrics_, accuracy_fields, row, evaluation);
}

void Recorder::add_correlation(int64_t step, const Correlation& at_end, const Correlation* before_sync) {
  const size_t row = metrics_.add_row("correlation", step);
  fill(metrics_, correlation_fields, row, at_end);
  if (before_sync != nullptr) fill(metrics_, before_sync_fields, row, *before_sync);
  if (at_end.matrix.empty()) return;
  fill(metrics_, matrix_fields, row, at_end);
  if (before_sync != nullptr) fill(metrics_, matrix_before_sync_fields, row, *before_sync);
}

void Recorder::add_merge(int64_t step, int64_t bytes) {
  const size_t row = metrics_.add_row("merge", step);
  fill(metrics_, merge_fields, row, bytes);
  timeline_->price_merge(row, bytes);
}

}  // namespace skerry
