#pragma once

#include <optional>
#include <string>
#include <vector>

#include "planner/ladder.hpp"
#include "spec/run_spec.hpp"

namespace skerry {

/// The forecast for one strategy and setting.
struct PlanRow {
  std::string strategy;
  std::string setting;  ///< a study's run, or else the strategy's period and codec
  int nodes;
  int64_t parameters;
  int64_t steps;
  RunForecast forecast;
  std::string stack;
  double ideal_seconds;  ///< on the ideal stack
  bool has_prices;
  double memory_bytes;                        ///< that a node, or its largest stage, needs at least
  std::optional<bool> fits{};                 ///< in the cards of every node, if those are named
  std::optional<double> needed_bits_per_s{};  ///< for the wanted utilisation; infinite if none gives it
  bool has_fewer_tokens = false;              ///< than another row, which format_plan() works out
  bool has_ladder = false;
  std::optional<PredictedLoss> predicted{};
  std::vector<double> stage_bytes{};  ///< the memory of each stage of a pipeline
  bool is_arranged = false;           ///< the plan has made a pipeline of another row
};

/// Both sort the rows by their time, with the arranged ones last.
std::string format_plan(std::vector<PlanRow> rows);
std::string plan_as_csv(std::vector<PlanRow> rows);

}  // namespace skerry
