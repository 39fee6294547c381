#include "measure/timeline.hpp"

#include <span>

#include "base/strings.hpp"
#include "measure/arrival_timeline.hpp"
#include "measure/cohort_timeline.hpp"
#include "measure/fields.hpp"
#include "measure/lockstep_timeline.hpp"

namespace skerry {
namespace {

using Type = Column::Type;

using Times = std::vector<TimeSpent>;

template <int64_t TimeSpent::* Share>
Row spent(const Times& times) {
  Row row;
  row.reserve(times.size());
  for (const TimeSpent& own : times) row.push_back(to_seconds(own.*Share));
  return row;
}

const Fields<Times> time_fields{
    {"time/simulated", Type::float64, 0, "simulated seconds, on the latest node's clock",
     [](const Times& times) {
       return Row{to_seconds(std::ranges::max(times, {}, &TimeSpent::now_ns).now_ns())};
     }},
    {"time/computing", Type::float64, 1, "simulated seconds spent computing so far",
     spent<&TimeSpent::computing_ns>},
    {"time/communicating", Type::float64, 1, "simulated seconds spent communicating so far",
     spent<&TimeSpent::communicating_ns>},
    {"time/waiting", Type::float64, 1, "simulated seconds spent waiting so far",
     spent<&TimeSpent::waiting_ns>},
    {"time/absent", Type::float64, 1, "simulated seconds spent absent so far", spent<&TimeSpent::absent_ns>}};

const Fields<Times> bubble_fields{{"time/bubble", Type::float64, 1,
                                   "the part of time/waiting that is the pipeline's bubble",
                                   spent<&TimeSpent::bubble_ns>}};

const Fields<Traffic> traffic_fields{{"traffic/sent", Type::float64, 1, "bytes that left the node's link",
                                      [](const Traffic& t) { return t.sent; }},
                                     {"traffic/received", Type::float64, 1, "bytes that came in on it",
                                      [](const Traffic& t) { return t.received; }}};

const Fields<int64_t> merge_time_fields{
    {"merge/simulated", Type::float64, 0, "simulated seconds that averaging the replicas adds",
     [](const int64_t& nanoseconds) { return Row{to_seconds(nanoseconds)}; }}};

}  // namespace

std::unique_ptr<Timeline> Timeline::of(Metrics& metrics, const Network& network,
                                       const std::vector<SeriesInfo>& series) {
  if (metrics.has_rounds_under_way()) return std::make_unique<ArrivalTimeline>(network, metrics, series);
  if (metrics.has_cohorts()) return std::make_unique<CohortTimeline>(network, metrics);
  return std::make_unique<LockstepTimeline>(network, metrics);
}

Timeline::Timeline(Metrics& metrics, const Network& network)
    : metrics_(&metrics), network_(&network), first_step_(metrics.first_step()) {
  declare(metrics, time_fields);
  if (network.pipeline() != nullptr) declare(metrics, bubble_fields);
  declare(metrics, merge_time_fields);
  declare(metrics, traffic_fields);
  metrics.columns.try_emplace("traffic/regions",
                              Column{.description = "bytes from each region to each, servers included",
                                     .entries = std::ssize(network.sites()),
                                     .entry_axes = 2});
  std::vector<std::string> names;
  for (const int region : network.sites()) names.push_back(network.name_of(region));
  metrics.attributes[traffic_regions_attribute] = join(names, "\n");
  if (!network.has_prices()) return;
  metrics.declare("time/cost", Type::float64, 0, "what the nodes have cost so far");
  metrics.declare("merge/cost", Type::float64, 0, "what averaging the replicas adds to the cost", 0,
                  /*blank=*/0);
  metrics.declare("traffic/cost", Type::float64, 0, "what the step's bytes between regions cost");
}

void Timeline::fill_times(size_t row, const std::vector<TimeSpent>& spent) {
  fill(*metrics_, time_fields, row, spent);
  if (network_->pipeline() != nullptr) fill(*metrics_, bubble_fields, row, spent);
  if (network_->has_prices()) metrics_->set("time/cost", row, {node_cost(*network_, spent)});
}

void Timeline::fill_traffic(int64_t step, const Traffic& traffic, double blank) {
  const int64_t row = step - first_step_ - 1 - static_cast<int64_t>(metrics_->moved_rows("traffic"));
  if (row < 0) return;
  for (int64_t last = first_step_ + metrics_->row_count("traffic"); last < step;)
    metrics_->add_row("traffic", ++last, blank);
  fill(*metrics_, traffic_fields, row, traffic);
  metrics_->set("traffic/regions", row, traffic.regions);
  if (network_->has_prices()) metrics_->set("traffic/cost", row, {traffic.totals(*network_).egress_cost});
}

Timeline::Merge Timeline::merge_on(const Clock& clock, const std::vector<bool>& live, int64_t bytes) const {
  Transfer merge{.stage = std::numeric_limits<int>::max(), .members = {}, .bytes = {bytes}};
  for (int node = 0; node < std::ssize(live); ++node) {
    if (live[node]) merge.members.push_back(node);
  }
  const int64_t nanoseconds = clock.cost_ns(merge);
  double cost = clock.traffic_of(merge).totals(*network_).egress_cost;
  for (const int node : merge.members) cost += network_->node_price_per_s(node) * to_seconds(nanoseconds);
  return {nanoseconds, cost};
}

void Timeline::price_merge(size_t row, int64_t bytes) {
  const Merge merge = bytes == 0 ? Merge() : merge_of(bytes);
  fill(*metrics_, merge_time_fields, row, merge.nanoseconds);
  if (network_->has_prices()) metrics_->set("merge/cost", row, {merge.cost});
}

void Timeline::price_stored_rows() {
  const auto row_of = [&](const char* path, size_t row) {
    const size_t size = metrics_->row_size(metrics_->columns.at(path));
    const std::span values = std::span(metrics_->values(path)).subspan(row * size, size);
    return Row(values.begin(), values.end());
  };
  Traffic traffic(*network_);
  for (size_t row = 0; row < metrics_->values("traffic/step").size(); ++row) {
    traffic.regions = row_of("traffic/regions", row);
    metrics_->set("traffic/cost", row, {traffic.totals(*network_).egress_cost});
    const Row absent = row_of("time/absent", row);
    double cost = 0;
    for (int node = 0; node < metrics_->nodes; ++node)
      cost += network_->node_price_per_s(node) * (metrics_->values("time/simulated")[row] - absent[node]);
    metrics_->set("time/cost", row, {cost});
  }
}

void forget_network(Metrics& metrics) {
  const bool keeps_traffic = metrics.has_rounds_under_way();
  std::erase_if(metrics.columns, [&](const auto& column) {
    const std::string& path = column.first;
    return (path.starts_with("traffic/") && !keeps_traffic) || path == "traffic/cost" ||
           path == "time/cost" || path == "merge/cost" || path == "time/bubble";
  });
}

}  // namespace skerry
