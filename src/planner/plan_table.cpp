#include "planner/plan_table.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>

#include "base/strings.hpp"
#include "base/table.hpp"
#include "base/units.hpp"

namespace skerry {
namespace {

std::string format_bandwidth(double bits_per_s) {
  if (std::isinf(bits_per_s)) return "out of reach";
  if (bits_per_s == 0) return "any";
  constexpr std::array units{" kbit/s", " Mbit/s", " Gbit/s", " Tbit/s"};
  const auto unit = static_cast<size_t>(std::clamp(std::log10(bits_per_s) / 3 - 1, 0.0, 3.0));
  return format_three_digits(bits_per_s / std::pow(1e3, unit + 1)) + units.at(unit);
}

double cost_of(const PlanRow& row) { return row.forecast.node_cost + row.forecast.traffic.egress_cost; }

std::string share_of(const PlanRow& row, double seconds) {
  return concat(format_fixed(row.forecast.seconds > 0 ? 100 * seconds / row.forecast.seconds : 0, 1), "%");
}

struct PlanColumn {
  const char* title;
  std::string (*cell)(const PlanRow&);
  bool (*matters)(const PlanRow&) = [](const PlanRow& /*row*/) {
    return true;
  };  // it is shown if it does in any row
};

bool has_real_stack(const PlanRow& row) { return row.stack != "ideal"; }

// Such as "2.105 (2.051 to 2.160)".
std::string with_interval(const std::array<double, 3>& values, int decimals, const char* unit = "") {
  const auto text = [&](size_t i) { return format_fixed(values.at(i), decimals) + unit; };
  return concat(text(0), " (", text(1), " to ", text(2), ")");
}

bool has_gap(const PlanRow& row) { return row.predicted && row.predicted->gap_percent; }

// Such as "31 GB, 6 x 27 GB, 24 GB".
std::string memory_by_stage(const PlanRow& row) {
  std::vector<std::string> sizes(row.stage_bytes.size());
  std::ranges::transform(row.stage_bytes, sizes.begin(), format_bytes);
  std::vector<std::string> runs;
  for (auto first = sizes.begin(); first != sizes.end();) {
    const auto end =
        std::find_if(first, sizes.end(), [&](const std::string& size) { return size != *first; });
    runs.push_back(end - first > 1 ? concat(end - first, " x ", *first) : *first);
    first = end;
  }
  return join(runs);
}

std::string csv_stages(const PlanRow& row) {
  std::vector<std::string> sizes(row.stage_bytes.size());
  std::ranges::transform(row.stage_bytes, sizes.begin(), format_real);
  return concat(",", std::max<size_t>(1, sizes.size()), ",", join(sizes, " "));
}

const std::vector<PlanColumn> plan_columns{
    {"Strategy", [](const PlanRow& row) { return row.strategy; }},
    {"Setting", [](const PlanRow& row) { return row.setting; }},
    {"Tokens", [](const PlanRow& row) { return format_count(std::llround(row.forecast.tokens)); },
     [](const PlanRow& row) { return row.has_fewer_tokens; }},
    {"Time", [](const PlanRow& row) { return format_seconds(row.forecast.seconds); }},
    {"Loss", [](const PlanRow& row) { return row.predicted ? with_interval(row.predicted->loss, 3) : "-"; },
     [](const PlanRow& row) { return row.predicted.has_value(); }},
    {"Gap",
     [](const PlanRow& row) {
       return has_gap(row) ? with_interval(*row.predicted->gap_percent, 2, "%") : "-";
     },
     has_gap},
    {"Stack", [](const PlanRow& row) { return row.stack; }, has_real_stack},
    {"Ideal time", [](const PlanRow& row) { return format_seconds(row.ideal_seconds); }, has_real_stack},
    {"Computing", [](const PlanRow& row) { return share_of(row, row.forecast.computing_s); }},
    {"Waiting", [](const PlanRow& row) { return share_of(row, row.forecast.waiting_s()); }},
    {"Communicating", [](const PlanRow& row) { return share_of(row, row.forecast.communicating_s); }},
    {"Absent", [](const PlanRow& row) { return share_of(row, row.forecast.absent_s); },
     [](const PlanRow& row) { return row.forecast.absent_s > 0; }},
    {"Sent per node", [](const PlanRow& row) { return format_bytes(row.forecast.traffic.sent); }},
    {"Received", [](const PlanRow& row) { return format_bytes(row.forecast.traffic.received); },
     [](const PlanRow& row) {
       return format_bytes(row.forecast.traffic.received) != format_bytes(row.forecast.traffic.sent);
     }},
    {"Between regions", [](const PlanRow& row) { return format_bytes(row.forecast.traffic.between_regions); },
     [](const PlanRow& row) { return row.forecast.traffic.between_regions > 0; }},
    {"Cost",
     [](const PlanRow& row) -> std::string {
       if (!row.has_prices) return "";
       return cost_of(row) < 1000 ? format_three_digits(cost_of(row))
                                  : format_count(std::llround(cost_of(row)));
     },
     [](const PlanRow& row) { return row.has_prices; }},
    {"Memory",
     [](const PlanRow& row) {
       return format_bytes(row.memory_bytes) + (row.fits == false ? ": does not fit" : "");
     },
     [](const PlanRow& row) { return row.fits.has_value(); }},
    {"Memory by stage", memory_by_stage, [](const PlanRow& row) { return !row.stage_bytes.empty(); }},
    {"Bandwidth needed",
     [](const PlanRow& row) { return format_bandwidth(row.needed_bits_per_s.value_or(0)); },
     [](const PlanRow& row) { return row.needed_bits_per_s.has_value(); }}};

void sort_by_time(std::vector<PlanRow>& rows) {
  std::ranges::stable_sort(
      rows, {}, [](const PlanRow& row) { return std::pair(row.is_arranged, row.forecast.seconds); });
}

// A spreadsheet would take a cell that starts with one of these signs for a formula.
std::string csv_text(const std::string& text) {
  const bool is_formula = text.find_first_of("=+-@\t\r") == 0;
  return concat(std::quoted(concat(is_formula ? "'" : "", text), '"', '"'));
}

std::string csv_losses(const PlanRow& row) {
  if (!row.predicted) return ",,,,,,,";
  std::string text = "," + csv_text(row.predicted->method);
  for (const double number : row.predicted->loss) text += "," + format_real(number);
  if (!row.predicted->gap_percent) return text + ",,,";
  for (const double number : *row.predicted->gap_percent) text += "," + format_real(number);
  return text;
}

// Those that every plan has.
std::string csv_cells(const PlanRow& row) {
  const RunForecast& forecast = row.forecast;
  std::string text = concat(csv_text(row.strategy), ",", csv_text(row.setting), ",", row.nodes, ",",
                            row.parameters, ",", row.steps, ",", std::llround(forecast.tokens));
  for (const double number :
       {forecast.seconds, forecast.computing_s, forecast.waiting_s(), forecast.communicating_s,
        forecast.absent_s, forecast.bytes, forecast.utilisation()})
    text += "," + format_real(number);
  text += concat(forecast.is_extrapolated ? ",true" : ",false",
                 row.needed_bits_per_s ? "," + format_real(*row.needed_bits_per_s) : "", ",", row.stack);
  const TrafficTotals& traffic = forecast.traffic;
  for (const double number :
       {row.ideal_seconds, traffic.sent, traffic.received, traffic.between_regions, row.memory_bytes})
    text += "," + format_real(number);
  text += !row.fits ? "," : *row.fits ? ",true" : ",false";
  for (const double cost : {forecast.node_cost, traffic.egress_cost, cost_of(row)})
    text += "," + (row.has_prices ? format_real(cost) : "");
  return text;
}

}  // namespace

std::string format_plan(std::vector<PlanRow> rows) {
  sort_by_time(rows);
  const double most_tokens =
      std::ranges::max(rows, {}, [](const PlanRow& row) { return row.forecast.tokens; }).forecast.tokens;
  for (PlanRow& row : rows) row.has_fewer_tokens = row.forecast.tokens < 0.98 * most_tokens;
  std::vector<Cells> table(1 + rows.size());
  for (const PlanColumn& column : plan_columns) {
    if (std::ranges::none_of(rows, column.matters)) continue;
    table.front().emplace_back(column.title);
    for (size_t row = 0; row < rows.size(); ++row) table[row + 1].push_back(column.cell(rows[row]));
  }
  return format_table(table, 2);
}

std::string plan_as_csv(std::vector<PlanRow> rows) {
  sort_by_time(rows);
  const bool has_stages =
      std::ranges::any_of(rows, [](const PlanRow& row) { return !row.stage_bytes.empty(); });
  const bool has_ladder = std::ranges::any_of(rows, &PlanRow::has_ladder);
  std::string text = concat(
      "strategy,setting,nodes,parameters,steps,tokens,seconds,computing,waiting,communicating,absent,bytes,"
      "utilisation,extrapolated",
      rows.front().needed_bits_per_s ? ",needed_bits_per_second" : "",
      ",stack,ideal_seconds,sent_bytes,received_bytes,between_regions_bytes,memory_bytes,fits,node_cost,"
      "egress_cost,cost",
      has_stages ? ",stages,stage_memory_bytes" : "",
      has_ladder ? ",method,loss,low,high,gap_percent,gap_low,gap_high\n" : "\n");
  for (const PlanRow& row : rows) {
    text += csv_cells(row) + (has_stages ? csv_stages(row) : "") + (has_ladder ? csv_losses(row) : "") + "\n";
  }
  return text;
}

}  // namespace skerry
