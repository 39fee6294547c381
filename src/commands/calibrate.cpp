#include "commands/calibrate.hpp"

#include <algorithm>

#include "base/stopwatch.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "comm/link_probe.hpp"
#include "commands/scratch_runs.hpp"
#include "engine/fleet.hpp"
#include "spec/catalogue.hpp"

namespace skerry {
namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

// The same model, data and optimizer, with nodes that never sync.
Config without_syncs(Config config, int ranks) {
  const int64_t nodes = parse_integer(text_in(config, "run.nodes")).value_or(ranks);
  std::erase_if(config, [](const auto& entry) {
    const std::string& key = entry.first;
    const auto is_under = [&](const char* prefix) { return key.starts_with(prefix); };
    return is_network_key(key) ||
           std::ranges::any_of(std::array{"failures.", "clients.", "run.stop-", "run.rounds", "run.epochs",
                                          "run.tokens", "run.from", "schedule."},
                               is_under);
  });
  return with(config, {{"strategy.kind", "local"},
                       {"run.nodes", concat(std::max<int64_t>(nodes, ranks))},
                       {"run.steps", "1000"},
                       {"eval.examples", "0"}});
}

// Each rank's seconds for one node's step on a batch of the mean size.
std::vector<double> time_steps(const Config& config, const World& world) {
  constexpr double enough_s = 2;
  Options early(config);
  const Hardware hardware = choose_hardware(RunSettings(early), world);
  const RunSpec spec(config, world.size());
  spec.settings.model.init.require_weights();
  if (spec.nodes < world.size()) {
    spec.settings.run.section.refuse("nodes", concat("must be at least the rank count, ", world.size(),
                                                     ", got ", spec.nodes, "; start fewer ranks"));
  }
  require_launchable(spec, world);
  const Launch planned = plan_launch(spec, hardware, world, {});
  if (!planned.memory.refusal.empty()) throw InputError(planned.memory.refusal);
  const ModelState initial = spec.initial_state();
  const Launch launch = settle_micro_batch(planned, spec, initial, world, {});
  Collectives collectives(world, {spec.settings.run.exact, spec.settings.run.cuda_aware});
  const std::unique_ptr<Fleet> fleet = Fleet::make(spec, launch, initial, collectives, /*team=*/nullptr);
  fleet->resume_at(0);
  const auto mean_step_s = [&](int steps) {
    world.barrier();
    const Stopwatch stopwatch;
    for (int step = 0; step < steps; ++step) fleet->step({});
    fleet->models().back().params[0].item();  // waits for the device
    const double seconds = stopwatch.seconds() / steps;
    fleet->meet();
    return seconds;
  };
  mean_step_s(2);  // the first steps allocate and compile
  const double first_s = std::ranges::max(world.all_gather(mean_step_s(1)));
  double batches = 0;
  for (const int node : launch.placement.nodes_of(world.rank())) batches += spec.batches.weights().of(node);
  return world.all_gather(mean_step_s(static_cast<int>(std::clamp(enough_s / first_s, 3.0, 300.0))) /
                          batches);
}

void add_step_time(const std::vector<double>& seconds, Values& values, Log& log) {
  const auto [least, most] = std::ranges::minmax(seconds);
  log.line(concat("A step takes ", format_seconds(least),
                  most > 1.01 * least ? " to " + format_seconds(most) : "", "."));
  const bool are_alike = most < 1.1 * least;
  values["network.step-time"] = format_three_digits(1e3 * (are_alike ? median(seconds) : least)) + "ms";
  std::vector<std::string> factors;
  factors.reserve(seconds.size());
  for (const double own : seconds) factors.push_back(format_fixed(own / least, 2));
  if (!are_alike) values["network.slowdown"] = join(factors);
}

// Returns the matrix, with a region for each rank.
std::string measure_links(const ProbeSettings& settings, const World& world, Values& values, Log& log) {
  constexpr double long_link_s = 0.5e-3;  // on a shorter one, the processor limits a stream
  std::string matrix = "from,to,bandwidth (Mbit/s),latency (ms),one stream in Mbit per s\n";
  std::vector<double> windows;
  for (int from = 0; from < world.size(); ++from) {
    for (int to = 0; to < world.size(); ++to) {
      if (from == to) continue;
      const auto [latency_s, one, many] = probe_link(world, from, to, settings);
      const auto megabits = [](double rate) { return format_three_digits(rate / 1e6); };
      log.line(concat("rank ", from, " (", world.hosts()[from], ") to rank ", to, " (", world.hosts()[to],
                      "): ", format_seconds(latency_s), ", ", megabits(one), " Mbit/s with one stream and ",
                      megabits(many), " with ", many_streams));
      matrix += concat("rank-", from, ",rank-", to, ",", megabits(std::max(one, many)), ",",
                       format_fixed(1e3 * latency_s, 4), ",", megabits(one), "\n");
      if (latency_s > long_link_s && many > 1.25 * one) windows.push_back(one / 8 * 2 * latency_s);
    }
  }
  if (windows.empty()) return matrix;
  const double window = std::max(1e3, median(windows));
  values["network.window"] = format_three_digits(window / 1e6) + "MB";
  log.line(concat("One stream carries about ", format_bytes(window), " per round trip."));
  return matrix;
}

void require_free(const fs::path& file, bool overwrite) {
  if (fs::is_directory(file) || (fs::exists(file) && !overwrite))
    throw InputError(file.string(),
                     " is already there; choose another --out, or replace it with --overwrite");
}

}  // namespace

void calibrate(const Config& config, const CalibrateFlags& flags, const World& world, Log& log) {
  if (flags.out.empty())
    throw InputError("the usage is: mpirun -np K skerry calibrate [CONFIG.ini] --out NETWORK.ini");
  if (flags.port < 0 || flags.port > 65'535)
    throw InputError("--port must be from 1 to 65535, got ", flags.port);
  const bool has_model = std::ranges::any_of(config, [](const auto& entry) {
    return entry.first.starts_with("model.") || entry.first.starts_with("data.");
  });
  if (!has_model) require_known_options(checked_options(config));
  if (world.size() == 1 && !has_model)
    throw InputError(
        "there is nothing to measure; start several ranks, as in mpirun -np 2, or give a run's config");
  const fs::path matrix_file = fs::path(flags.out).replace_extension().concat("-links.csv");
  world.from_root([&] {
    require_free(flags.out, flags.overwrite);
    require_free(matrix_file, flags.overwrite);
    fs::create_directories(fs::absolute(flags.out).parent_path());
  });

  Values values;
  if (has_model) {
    add_step_time(time_steps(without_syncs(config, world.size()), world), values, log);
  } else {
    log.line("No step is timed, since no config names a model or data.");
  }
  const std::string matrix =
      measure_links({flags.interface, static_cast<uint16_t>(flags.port)}, world, values, log);
  world.from_root([&] {
    if (world.size() > 1) {
      write_atomically(matrix_file, matrix);
      values["network.matrix"] = matrix_file.filename().string();
    }
    write_atomically(flags.out, format_ini(values));
  });
  log.line(concat("Wrote ", flags.out.string(), ". Give it after a run's config to plan, train or retime."));
}

}  // namespace skerry
