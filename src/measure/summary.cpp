#include "measure/summary.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <numeric>
#include <set>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "network/star.hpp"
#include "skerry/version.hpp"
#include "spec/forecast.hpp"

namespace skerry {
namespace {

std::string describe(const DataShape& shape) {
  if (shape.vocab > 0) return concat(", vocabulary ", shape.vocab, ", context ", shape.context);
  if (shape.input.empty()) return "";
  return concat(", inputs of ", join(shape.input, " x "),
                shape.classes > 0 ? concat(", ", shape.classes, " classes") : "");
}

double mean_of_last_row(const Metrics& metrics, const std::string& path) {
  std::vector<double> row(metrics.values(path).end() - metrics.nodes, metrics.values(path).end());
  std::erase_if(row, [](double value) { return std::isnan(value); });
  return std::reduce(row.begin(), row.end()) / static_cast<double>(row.size());
}

void for_each_value(const Metrics& metrics, const std::string& path,
                    const std::function<void(double)>& visit) {
  metrics.for_each_stretch(path,
                           [&](const std::vector<double>& values) { std::ranges::for_each(values, visit); });
}

// With the trunks'. It is NaN if an earlier release made some of the steps without it.
double total_of(const Metrics& metrics, const std::string& path) {
  if (!metrics.columns.contains(path)) return NAN;
  double total = 0;
  for_each_value(metrics, path, [&](double value) { total += value; });
  return total + (metrics.trunk ? total_of(*metrics.trunk, path) : 0);
}

double per_node(const Metrics& metrics, const std::string& path) {
  if (!metrics.columns.contains(path)) return NAN;
  double total = 0;
  for_each_value(metrics, path, [&](double bytes) { total += bytes; });
  return total / metrics.nodes + (metrics.trunk ? per_node(*metrics.trunk, path) : 0);
}

double bytes_between_regions(const Metrics& metrics) {
  if (!metrics.columns.contains("traffic/regions")) return NAN;
  const int64_t side = metrics.columns.at("traffic/regions").entries;
  int64_t place = 0;
  double total = 0;
  for_each_value(metrics, "traffic/regions", [&](double bytes) {
    if (place++ % (side * side) % (side + 1) != 0) total += bytes;
  });
  return total + (metrics.trunk ? bytes_between_regions(*metrics.trunk) : 0);
}

std::string describe_traffic(const Metrics& metrics) {
  const double sent = per_node(metrics, "traffic/sent");
  if (std::isnan(sent)) return "";
  const double between = bytes_between_regions(metrics);
  std::string text = concat("\n  on the wire      ", format_bytes(sent), " sent and ",
                            format_bytes(per_node(metrics, "traffic/received")), " received per node",
                            between > 0 ? concat("; ", format_bytes(between), " between regions") : "");
  if (const double egress = total_of(metrics, "traffic/cost"); !std::isnan(egress)) {
    const double nodes = metrics.last("time/cost").value_or(NAN);
    text +=
        concat("\n  cost             ", format_three_digits(nodes + egress), ": ", format_three_digits(nodes),
               " for the nodes and ", format_three_digits(egress), " for traffic");
  }
  return text;
}

std::string describe_rounds(const Metrics& metrics) {
  if (!metrics.columns.contains("clients/outcome")) return "";
  std::map<Outcome, int64_t> counts;
  for_each_value(metrics, "clients/outcome", [&](double outcome) {
    if (!std::isnan(outcome)) ++counts[static_cast<Outcome>(outcome)];
  });
  return concat("  rounds           ", format_count(metrics.row_count("clients")), ", with ",
                counted(counts[Outcome::reported], "report"), "; ",
                format_count(counts[Outcome::dropped_out]), " dropped out and ",
                format_count(counts[Outcome::late]), " came too late\n");
}

std::string describe_staleness(const Metrics& metrics) {
  if (!metrics.columns.contains("server/staleness")) return "";
  int64_t arrivals = 0;
  double total = 0;
  double most = 0;
  for_each_value(metrics, "server/staleness", [&](double staleness) {
    ++arrivals;
    total += staleness;
    most = std::max(most, staleness);
  });
  if (arrivals == 0) return "";
  return concat("  staleness        ", format_fixed(total / static_cast<double>(arrivals), 1),
                " on average and at most ", most, ", over ", counted(arrivals, "arrival"), "\n");
}

std::string describe_teams(const Teams& teams) {
  if (!teams.has_helpers()) return "";
  return concat(", in teams of ", teams.smallest(),
                teams.largest() > teams.smallest() ? concat(" to ", teams.largest()) : "");
}

}  // namespace

std::string opening_summary(const RunSpec& spec, const Launch& launch, const World& world) {
  const auto options = resolved_options(spec, launch).resolved();
  const MemoryEstimate& memory = launch.memory;
  const MicroBatch& micro = launch.micro_batch;
  const std::string micro_batch =
      micro.origin.empty()
          ? options.at("data.micro-batch")
          : concat(std::min(micro.size, spec.batches.largest_batch()), " (", micro.origin, ")");
  const auto hosts = std::ssize(std::set(world.hosts().begin(), world.hosts().end()));
  const auto& names = launch.hardware.device_names;
  const Hardware& hardware = launch.hardware;
  std::string text = concat("skerry ", version, "\n");
  const auto line = [&](const char* label, const auto&... parts) {
    text += concat("  ", std::left, std::setw(10), label, parts..., "\n");
  };
  line("strategy", options.contains("strategy.kind") ? options.at("strategy.kind") + ": " : "",
       join(spec.settings.stage_names));
  line("nodes", spec.nodes, " on ", counted(world.size(), "rank"), " and ", counted(hosts, "host"),
       describe_teams(launch.teams));
  if (spec.population)
    line("clients", format_count(spec.population->count()), ", of which each node trains one per round");
  line("device", join(std::set(names.begin(), names.end())),
       hardware.reason.empty() ? "" : " (" + hardware.reason + ")", ", ", spec.settings.run.precision,
       ", threads per rank: ", options.at("run.threads"));
  line("model", spec.settings.model.kind, ", ", counted(spec.model.layout().size(), "parameter"),
       spec.model.frozen_size() > 0
           ? concat(" to train and ", format_count(spec.model.frozen_size()), " frozen")
           : "",
       describe(spec.batches.shape()));
  line(
      "data",
      spec.batches.data().opens_on_demand ? "each client's own" : counted(spec.batches.examples(), "example"),
      " to train on; validation on ", format_count(spec.eval_examples), " of ",
      format_count(spec.batches.val_examples()));
  line("batch", spec.batches.weights().are_equal() ? concat(spec.batches.batch(0)) : options.at("data.batch"),
       " per node, micro-batch ", micro_batch, "; ", format_count(spec.tokens_per_step()),
       " tokens per step");
  const RunSettings& run = spec.settings.run;
  std::vector<std::string> ends;
  if (run.has_length() && spec.branch)
    ends.push_back(concat(counted(spec.steps - spec.first_step, "more step"), ", to step ", spec.steps));
  const bool has_known_tokens =
      !spec.has_clients() && (!spec.traits.makes_up_for_absences || spec.batches.weights().are_equal());
  if (run.has_length() && !spec.branch && !has_known_tokens)
    ends.push_back(concat(counted(spec.steps, "step"),
                          run.rounds ? " in at most " + counted(*run.rounds, "round") : ""));
  if (run.has_length() && !spec.branch && has_known_tokens) {
    const double epochs = static_cast<double>(spec.steps * spec.examples_per_step()) /
                          static_cast<double>(spec.batches.examples());
    ends.push_back(concat(
        counted(spec.steps, "step"), ", ",
        spec.settings.failures.any() && !spec.traits.makes_up_for_absences ? "with no failures " : "",
        counted(spec.steps * spec.tokens_per_step(), "token"), ", ", format_three_digits(epochs), " epochs"));
  }
  if (run.stop_at_time_s > 0)
    ends.push_back(concat("until ", format_seconds(run.stop_at_time_s), " simulated"));
  if (run.stop_at_loss) ends.push_back(concat("until validation loss ", format_real(*run.stop_at_loss)));
  line("length", join(ends, "; or "));
  if (spec.branch) text += spec.branch->describe();
  line("memory", "at least ", format_bytes(memory.total_bytes()), " of the ",
       format_bytes(memory.available_bytes), " that are free on ", world.hosts().front(), " (",
       hardware.device, ")");
  return concat(text, describe_forecast(spec), "  output    ", spec.settings.run.out.string());
}

std::string simulated_summary(const Metrics& metrics, std::string (*format)(double)) {
  const double seconds = metrics.values("time/simulated").back();
  std::vector<std::string> shares;
  for (const std::string kind : {"computing", "communicating", "waiting", "absent"}) {
    const double share = mean_of_last_row(metrics, "time/" + kind) / seconds;
    if (share > 0) shares.push_back(concat(format_fixed(100 * share, 1), "% ", kind));
  }
  std::string text = concat("  simulated time   ", format(seconds), shares.empty() ? "" : ": ", join(shares));
  if (const auto& merge = metrics.values("merge/simulated");
      !merge.empty() && merge.back() > 0 &&
      metrics.values("merge/step").back() == metrics.values("train/step").back()) {
    text += concat("\n  final merge      ", format(merge.back()), " more, since the replicas differ");
  }
  return text + describe_traffic(metrics);
}

std::string closing_summary(const Metrics& metrics, const std::filesystem::path& out) {
  const double steps = metrics.values("train/step").back();
  const double seconds = metrics.values("time/wall").back();
  const double loss = mean_of_last_row(metrics, "train/loss");
  std::string text =
      concat("Finished ", counted(static_cast<int64_t>(steps), "step"),
             metrics.trunk ? concat(" (", format_count(metrics.first_step()), " in the trunk)") : "", " in ",
             format_seconds(seconds), ": ", format_seconds(seconds / steps), " per step, ",
             format_count(std::llround(metrics.values("train/tokens").back() / seconds)), " tokens/s\n",
             "  training loss    ", std::isnan(loss) ? "none" : format_fixed(loss, 4), " in the last step\n");
  if (!metrics.values("eval/step").empty()) {
    const double local = metrics.values("eval/local_loss").back();
    text += concat(
        "  validation loss  ", format_fixed(metrics.values("eval/global_loss").back(), 4),
        metrics.has_server() && !metrics.attributes.contains(pairs_attribute) ? " server" : " averaged model",
        !std::isnan(local)     ? concat(", ", format_fixed(local, 4), " node 0\n")
        : metrics.has_server() ? "\n"
                               : ", node 0 is absent\n");
  }
  if (const auto accuracy = metrics.last("eval/global_accuracy"))
    text += concat("  accuracy         ", format_fixed(100 * *accuracy, 2), "% on the validation data\n");
  return concat(text, describe_rounds(metrics), describe_staleness(metrics), "  communicated     ",
                format_bytes(per_node(metrics, "comm/bytes")), " per node\n",
                simulated_summary(metrics, format_seconds), "\n  results          ", out.string());
}

}  // namespace skerry
