#include "network/pipeline.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "skerry/error.hpp"

namespace skerry {
namespace {

std::optional<int64_t> read_count(const Section& section, const std::string& name, const std::string& help,
                                  const std::string& usual, int64_t most) {
  section.text(name, "", help);
  const std::string text = section.respell(name, [usual](const std::string& typed) {
    const auto count = parse_integer(typed);
    const std::string spelled = count ? std::to_string(*count) : keyword(typed);
    return spelled == usual ? "" : spelled;
  });
  const auto count = parse_integer(text);
  if (!text.empty() && (!count || *count < 1 || *count > most))
    section.refuse(name, concat("must be a whole number from 1 to ", most, ", got '", text, "'"));
  return count;
}

int64_t count_micro_batches(const PipelineSettings& settings, const std::vector<int64_t>& batches) {
  const int64_t common =
      std::accumulate(batches.begin(), batches.end(), int64_t{0}, std::gcd<int64_t, int64_t>);
  int64_t count = std::min(common, settings.micro_batches.value_or(usual_micro_batches * settings.stages));
  while (common % count != 0) --count;
  if (count != settings.micro_batches.value_or(count)) {
    settings.section.refuse("micro-batches",
                            concat("must divide each node's batch, got ", *settings.micro_batches,
                                   "; set it to ", count, ", or change the batch"));
  }
  return count;
}

}  // namespace

PipelineSettings::PipelineSettings(Options& options)
    : section(options.section("pipeline").with_effect(Effect::clock)) {
  stages = static_cast<int>(
      read_count(section, "stages", "the machines over which a node's model is cut; 1 by default", "1", 4096)
          .value_or(1));
  micro_batches = read_count(
      section, "micro-batches",
      "the parts in which a batch passes through the stages; by default up to four per stage", "auto", 65536);
  section.text("schedule", "", "the order of a stage's passes: 1f1b, which is the default, or gpipe");
  const std::string schedule = section.respell(
      "schedule", [](const std::string& typed) { return keyword(typed) == "1f1b" ? "" : keyword(typed); });
  is_gpipe = schedule == "gpipe";
  if (!schedule.empty() && !is_gpipe)
    section.refuse("schedule", "must be 1f1b or gpipe, got '" + schedule + "'");
  regions = section.list(
      "regions", "each stage's region, for all nodes or for each in turn; by default that of its node");
  section.respell("regions", [](const std::string& list) { return keyword(list); });
  section.used_only_if({"micro-batches", "schedule", "regions"},
                       {stages > 1, "pipeline.stages", "is above 1"});
}

// least[r][i] is the largest run, and then the sum of the runs' squares, of the best cut of the first i costs
// into r runs. The squares spread evenly what the largest run leaves open.
std::vector<int> balanced_ends(const std::vector<double>& costs, int runs) {
  const auto count = static_cast<int>(costs.size());
  std::vector<double> sums{0};
  std::partial_sum(costs.begin(), costs.end(), std::back_inserter(sums));
  const auto best_ends = [&](double limit, const auto& combine) {
    std::vector least(runs + 1, std::vector<double>(count + 1, INFINITY));
    std::vector starts(runs + 1, std::vector<int>(count + 1));
    least[0][0] = 0;
    for (int run = 1; run <= runs; ++run) {
      for (int end = run; end <= count - (runs - run); ++end) {
        for (int start = end - 1; start >= run - 1 && sums[end] - sums[start] <= limit; --start) {
          const double value = combine(least[run - 1][start], sums[end] - sums[start]);
          if (value >= least[run][end]) continue;
          least[run][end] = value;
          starts[run][end] = start;
        }
      }
    }
    std::vector<int> ends(runs);
    for (int run = runs, end = count; run > 0; end = starts[run--][end]) ends[run - 1] = end - 1;
    return std::pair(least[runs][count], ends);
  };
  const double bound = (sums.back() / runs + std::ranges::max(costs)) * (1 + 1e-9);
  const double largest =
      best_ends(bound, [](double before, double own) { return std::max(before, own); }).first;
  return best_ends(largest, [](double before, double own) { return before + own * own; }).second;
}

Pipeline::Pipeline(const PipelineSettings& settings, ModelChain chain, std::vector<int64_t> batches)
    : chain_(std::move(chain)), batches_(std::move(batches)), is_gpipe_(settings.is_gpipe) {
  if (settings.stages > chain_.blocks()) {
    settings.section.refuse(
        "stages", concat("is ", settings.stages, ", but the model has ", counted(chain_.blocks(), "block"),
                         " to cut between; lower it, or use a deeper model"));
  }
  micro_batches_ = count_micro_batches(settings, batches_);
  std::vector<double> costs(chain_.flops.begin(), chain_.flops.end() - 1);
  costs.back() += chain_.flops.back();
  last_blocks_ = balanced_ends(costs, settings.stages);
  const double total = std::reduce(costs.begin(), costs.end());
  flop_shares_.resize(stages());
  for (int block = 0; block < chain_.blocks(); ++block) flop_shares_[stage_of(block)] += costs[block] / total;
  weight_shares_ = shares_of(chain_.weights);
  std::map<std::pair<int, int>, double> tied;
  for (const auto& [first, last, count] : chain_.weights) {
    if (stage_of(first) != stage_of(last)) tied[{stage_of(first), stage_of(last)}] += count;
  }
  for (const auto& [ends, count] : tied) ties_.push_back({ends.first, ends.second, std::llround(4 * count)});
}

int Pipeline::stage_of(int segment) const {
  return std::min(stages() - 1,
                  static_cast<int>(std::ranges::lower_bound(last_blocks_, segment) - last_blocks_.begin()));
}

std::vector<double> Pipeline::shares_of(const std::vector<HeldWeights>& weights) const {
  std::vector<double> shares(stages());
  double total = 0;
  for (const auto& [first, last, count] : weights) {
    shares[stage_of(first)] += count;
    if (stage_of(last) != stage_of(first)) shares[stage_of(last)] += count;
    total += count;
  }
  for (double& share : shares) share /= total;
  return shares;
}

int64_t Pipeline::message_bytes(int node, int cut) const {
  return has_codec() ? chain_.coded_bytes.at(node * (stages() - 1) + cut) : 4 * message_values(node, cut);
}

std::string Pipeline::describe() const {
  std::vector<int> blocks;
  std::adjacent_difference(last_blocks_.begin(), last_blocks_.end(), std::back_inserter(blocks));
  ++blocks.front();
  return concat(stages(), " stages of ", join(blocks, " + "), " blocks under ", is_gpipe_ ? "GPipe" : "1F1B",
                ", with ", micro_batches_, micro_batches_ == 1 ? " micro-batch" : " micro-batches", " of ",
                format_count(message_bytes(0, 0)), " bytes");
}

}  // namespace skerry
