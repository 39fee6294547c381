#include "measure/arrival_timeline.hpp"

#include <algorithm>

#include "measure/fields.hpp"

namespace skerry {
namespace {

using Type = Column::Type;

const Fields<Update> update_fields{
    {"updates/node", Type::int64, 0, "node that made the update",
     [](const Update& u) { return one(u.node); }},
    {"updates/number", Type::int64, 0, "that node's own count, from 1",
     [](const Update& u) { return one(u.number); }},
    {"updates/lr", Type::float64, 0, "learning rate", [](const Update& u) { return one(u.lr); }},
    {"updates/loss", Type::float32, 0, "training loss before the update",
     [](const Update& u) { return one(u.loss); }},
    {"updates/grad_norm", Type::float32, 0, "gradient norm before clipping",
     [](const Update& u) { return one(u.grad_norm); }}};

constexpr const char* series_path = "updates/series";

template <int64_t Round::* Time>
Row seconds_of(const Applied& arrival) {
  return {to_seconds(arrival.event.round.*Time)};
}

Row time_of(const Applied& arrival) { return {to_seconds(arrival.event.time_ns)}; }
Row sender_of(const Applied& arrival) { return one(arrival.event.who); }
Row staleness_of(const Applied& arrival) { return one(arrival.staleness); }

const Fields<Applied> arrival_fields{
    {"server/time", Type::float64, 0, "simulated second of the arrival", time_of},
    {"server/node", Type::int64, 0, "node that sent it", sender_of},
    {"server/updates", Type::int64, 0, "local updates in it",
     [](const Applied& a) { return one(a.event.round.updates); }},
    {"server/staleness", Type::int64, 0, "the server's updates since that node's download", staleness_of},
    {"server/replied", Type::float64, 0, "when that download began", seconds_of<&Round::replied_ns>},
    {"server/started", Type::float64, 0, "when the node began to compute", seconds_of<&Round::started_ns>},
    {"server/sent", Type::float64, 0, "when its upload began", seconds_of<&Round::sent_ns>}};

const Fields<Applied> client_fields{{"server/client", Type::int64, 0, "client that the node trained for",
                                     [](const Applied& a) { return one(a.event.round.client); }}};

const Fields<Applied> fragment_fields{{"server/fragment", Type::int64, 0, "fragment that it is of",
                                       [](const Applied& a) { return one(a.event.fragment); }}};

const Fields<Applied> partner_fields{{"server/partner", Type::int64, 0, "node that it averaged with, or -1",
                                      [](const Applied& a) { return one(a.event.partner); }}};

const Fields<Applied> relay_fields{
    {"relay/time", Type::float64, 0, "simulated second of an arrival at the global server", time_of},
    {"relay/region", Type::int64, 0, "region whose server sent it", sender_of},
    {"relay/staleness", Type::int64, 0, "the global server's updates since that region's download",
     staleness_of}};

// Skips NaN. Equal numbers keep their bits.
struct RunningMean {
  void add(double number) {
    if (!std::isnan(number)) value = ++count == 1 ? number : value + (number - value) / count;
  }

  double value = NAN;
  double count = 0;
};

}  // namespace

ArrivalTimeline::ArrivalTimeline(const Network& network, Metrics& metrics,
                                 const std::vector<SeriesInfo>& series)
    : Timeline(metrics, network),
      series_(series),
      columns_(series_),
      has_clients_(metrics.clients() > metrics.nodes),
      has_fragments_(metrics.attributes.contains(fragments_attribute)),
      has_pairs_(metrics.attributes.contains(pairs_attribute)),
      present_(metrics.nodes, true) {
  declare(metrics, update_fields);
  if (columns_.count > 0)
    metrics.declare(series_path, Type::float64, 0, "what the node recorded, in the order of declaration",
                    columns_.count);
  declare(metrics, arrival_fields);
  if (has_clients_) declare(metrics, client_fields);
  if (has_fragments_) declare(metrics, fragment_fields);
  if (has_pairs_) declare(metrics, partner_fields);
  if (metrics.attributes.contains(regional_servers_attribute)) declare(metrics, relay_fields);
  if (metrics.values("updates/step").empty() && &metrics.start_of_schedule() != &metrics)
    take_over_from_trunk();
}

// The trunk's last arrival may have brought updates that count toward later steps.
void ArrivalTimeline::take_over_from_trunk() {
  const Metrics& trunk = *metrics_->trunk;
  const auto rows = std::ssize(trunk.values("updates/step"));
  const int64_t used =
      (first_step_ - trunk.first_step()) * trunk.nodes - static_cast<int64_t>(trunk.moved_rows("updates"));
  for (const auto& [path, column] : trunk.columns) {
    if (path.starts_with("updates/"))
      metrics_->values(path).assign(column.values.begin() + used * (std::ssize(column.values) / rows),
                                    column.values.end());
  }
}

void ArrivalTimeline::add_update(const Update& update) {
  const int64_t step = first_step_ + metrics_->row_count("updates") / metrics_->nodes + 1;
  const size_t row = metrics_->add_row("updates", step);
  fill(*metrics_, update_fields, row, update);
  if (columns_.count > 0) metrics_->set(series_path, row, update.series);
}

void ArrivalTimeline::summarise(StepEvent& event) const {
  const int nodes = metrics_->nodes;
  const auto column = [&](const char* path) -> const std::vector<double>& { return metrics_->values(path); };
  const int64_t first = (event.step - first_step_ - 1) * nodes - moved_updates();
  RunningMean lr;
  std::vector<RunningMean> losses(nodes);
  std::vector<RunningMean> norms(nodes);
  event.live.assign(nodes, false);
  for (int64_t row = first; row < first + nodes; ++row) {
    const auto node = static_cast<int>(column("updates/node").at(row));
    event.live[node] = true;
    lr.add(column("updates/lr")[row]);
    losses[node].add(column("updates/loss")[row]);
    norms[node].add(column("updates/grad_norm")[row]);
    for (const auto& [index, start] : columns_.starts) {
      const int64_t entries = std::max<int64_t>(series_[index].entries, 1);
      const std::span values(&column(series_path)[row * columns_.count + start], entries);
      if (std::ranges::all_of(values, [](double value) { return std::isnan(value); })) continue;
      std::ranges::copy(values,
                        &event.series.try_emplace(index, nodes * entries, NAN).first->second[node * entries]);
    }
  }
  event.lr = lr.value;
  for (int node = 0; node < nodes; ++node) {
    event.losses.push_back(losses[node].value);
    event.grad_norms.push_back(norms[node].value);
  }
}

void ArrivalTimeline::add_step(const StepEvent& event, const AddRows& add_rows) {
  for (const Update& update : event.async->updates) add_update(update);
  for (const Applied& arrival : event.async->arrivals) {
    const bool is_relay = arrival.event.kind == Event::Kind::relay_arrival;
    const size_t row = metrics_->add_row(is_relay ? "relay" : "server", event.step);
    fill(*metrics_, is_relay ? relay_fields : arrival_fields, row, arrival);
    if (has_clients_) fill(*metrics_, client_fields, row, arrival);
    if (has_fragments_) fill(*metrics_, fragment_fields, row, arrival);
    if (has_pairs_) fill(*metrics_, partner_fields, row, arrival);
  }
  present_ = event.async->live;
  StepEvent summary(event.step);
  summary.series = event.series;
  summary.transfers = event.transfers;
  summarise(summary);
  fill_times(add_rows(summary), event.async->spent);
  fill_traffic(event.step, event.async->traffic, /*blank=*/NAN);
}

}  // namespace skerry
