#include "plan/settings.hpp"

#include <cctype>
#include <cmath>
#include <numbers>
#include <set>

#include "base/files.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "plan/stage_list.hpp"
#include "skerry/model.hpp"

namespace skerry {
namespace {

const Range counts = Range::between(1, 1e15);

bool means_never(const std::string& text) {
  return keyword(text) == "off" || keyword(text) == "never" || text == "0";
}

double read_seconds(const Section& section, const std::string& name, const std::string& fallback,
                    const std::string& help) {
  const std::string text = section.text(name, fallback, help);
  const auto seconds = means_never(text) ? 0 : parse_seconds(text);
  if (!seconds)
    section.refuse(name, concat("must be a time with its unit, such as 90s or 10min, got '", text, "'"));
  return *seconds;
}

Interval read_interval(const Section& section, const std::string& name, const std::string& fallback,
                       const std::string& help) {
  const std::string text = section.text(name, fallback, help);
  if (means_never(text)) return {};
  const Interval interval{parse_integer(text).value_or(0), parse_seconds(text).value_or(0)};
  if (interval.steps <= 0 && interval.seconds <= 0)
    section.refuse(name,
                   concat("must be a number of steps or a time such as ", fallback, ", got '", text, "'"));
  return interval;
}

std::vector<int64_t> read_devices(const Section& run) {
  std::vector<int64_t> devices;
  for (const std::string& item :
       run.list("devices", "GPU numbers that a host's ranks take in turn; all by default")) {
    const auto number = parse_integer(item);
    if (!number || *number < 0)
      run.refuse("devices", concat("must list GPU numbers, such as 0,1; got '", item, "'"));
    devices.push_back(*number);
  }
  return devices;
}

std::vector<std::string> device_names() {
  std::vector<std::string> names{"auto", "cpu", "cuda"};
  if (c10::is_privateuse1_backend_registered()) names.push_back(c10::get_privateuse1_backend());
  return names;
}

}  // namespace

std::filesystem::path read_out(Options& options) {
  const Section run = options.section("run");
  const std::string text = run.text("out", "runs/CONFIG-NAME", "the folder for results");
  if (text.empty()) run.refuse("out", "is empty; name a folder");
  const Setting* given = options.given("run.out");
  if (given != nullptr && given->comment.size() > 1 &&
      std::isdigit(static_cast<unsigned char>(given->comment[1])) != 0) {
    run.refuse("out", concat("ends in '", given->comment,
                             "', which may or may not be a comment; put the folder in quotes"));
  }
  return expand_home(text);
}

RunSettings::RunSettings(Options& options)
    : section(options.section("run")),
      out(read_out(options)),
      steps(section.integer_or("steps", "none", "ends the run after this many updates", counts)),
      epochs(section.real_or("epochs", "none",
                             "ends it after this many passes over the data, by all nodes together",
                             Range::positive())),
      tokens(section.integer_or("tokens", "none", "ends it after this many tokens, over all nodes",
                                Range::at_least(1))),
      seed(section.integer("seed", 42, "decides all randomness", Range::at_least(0))),
      nodes(section.integer_or("nodes", "auto", "replicas of the model; auto is one per rank",
                               Range::between(1, 65536))),
      device(section.choice("device", "auto", device_names(),
                            "where to train; auto takes GPUs if there are any")),
      devices(read_devices(section)),
      threads(section.integer_or("threads", "auto",
                                 "CPU threads per rank; auto shares out the cores, and is 1 with exact sums",
                                 Range::between(1, 4096))),
      precision(section.choice("precision", "fp32", {"fp32", "tf32", "bf16"},
                               "of the model's arithmetic; weights stay fp32")),
      fused(section.choice("kernels", "fused", {"fused", "plain"},
                           "fused is Skerry's own, for fp32 on a CPU; plain is ATen's, used elsewhere") ==
            "fused"),
      exact(section.choice("reduce", "native", {"native", "exact"},
                           "exact gives the same bits on any rank count, for twice the real traffic") ==
            "exact"),
      deterministic(section.flag("deterministic", true, "use only GPU algorithms that repeat their bits")),
      cuda_aware(section.flag("cuda-aware", false, "hand GPU memory to MPI directly, not through the host")),
      stop_after(section.integer_or("stop-after", "none", "checkpoint and stop after this step", counts)),
      timeout_s(read_seconds(section, "timeout", "30min",
                             "how long a rank waits for a stalled one; 0 is for ever")),
      meet_every(
          read_interval(section, "meet-every", "0.5s",
                        "steps, or a time, between the meetings at which ranks collect their losses")) {
  if (meet_every.steps == 0 && meet_every.seconds == 0)
    section.refuse("meet-every", "cannot be off, since a run stops only at a meeting; give steps or a time");
}

LaunchSettings::LaunchSettings(Options& options)
    : plugin(options.section("run").input_path(
          "plugin", "a shared library or a Python file that adds stages, codecs and more")),
      progress(options.section("run").choice("progress", "auto", {"auto", "bar", "lines"},
                                             "auto is a bar on a terminal")) {}

ScheduleSettings::ScheduleSettings(Options& options)
    : lr(options.section("optim").real("lr", 0.001, "learning rate", Range::at_least(0))),
      cosine(options.section("schedule")
                 .choice("kind", "constant", {"constant", "cosine"}, "the rate after warm-up") == "cosine"),
      warmup(options.section("schedule")
                 .integer("warmup", 0, "steps over which the rate rises from 0", Range::at_least(0))),
      floor(options.section("schedule")
                .real("floor", 0.1, "the share of the rate that the cosine ends at", Range::between(0, 1))) {}

double ScheduleSettings::lr_at(int64_t step, int64_t steps) const {
  const int64_t done = step - 1;
  if (done < warmup) return lr * static_cast<double>(done) / static_cast<double>(warmup);
  if (!cosine) return lr;
  const double progress =
      static_cast<double>(done - warmup) / static_cast<double>(std::max<int64_t>(1, steps - warmup));
  return lr * (floor + (1 - floor) * (1 + std::cos(std::numbers::pi * progress)) / 2);
}

EvalSettings::EvalSettings(Options& options)
    : every(options.section("eval").integer(
          "every", 100, "steps between evaluations; 0 leaves the first and the last", Range::at_least(0))),
      examples(options.section("eval")
                   .with_defaults({{"examples", "64"}})
                   .integer_or("examples", "all", "validation examples; 0 is off", Range::at_least(0))),
      correlation_every(
          options.section("correlation")
              .integer("every", 100, "steps between correlation points; 0 is off", Range::at_least(0))) {}

CheckpointSettings::CheckpointSettings(Options& options) {
  const Section section = options.section("checkpoint");
  every = read_interval(section, "every", "10min", "steps, or a time with its unit; 0 is off");
  keep = section.integer("keep", 2, "checkpoints to keep", Range::at_least(1));
  margin_s = read_seconds(section, "margin", "2min", "checkpoint and stop this long before Slurm's end time");
}

Settings::Settings(Options& options)
    : run(options),
      launch(options),
      model_kind(options.section("model").choice("kind",
                                                 options.given("model.factory") == nullptr ? "gpt" : "python",
                                                 models().names(), "the model")),
      model_init(options.section("model").input_path("init", "a safetensors file of weights to start from")),
      data(options),
      stage_names(read_stage_names(options)),
      schedule(options),
      eval(options),
      checkpoint(options),
      network(options),
      failures(options) {}

SampleSettings::SampleSettings(Options& options) {
  const Section section = options.section("sample");
  length = section.integer("length", 300, "tokens to write", Range::at_least(0));
  temperature = section.real("temperature", 0.8, "divides the logits; 0 always takes the likeliest token",
                             Range::at_least(0));
  top_k = section.integer("top-k", 0, "draw from this many of the likeliest tokens; 0 is all",
                          Range::at_least(0));
  seed = section.integer("seed", 0, "decides the draws", Range::at_least(0));
  tokenizer =
      section.text("tokenizer", "", "a Hugging Face tokenizer or its file, where the run's data named none");
}

bool changes_no_result(const std::string& key) {
  static const std::set<std::string> keys{"run.out",        "run.stop-after", "run.timeout",
                                          "run.progress",   "run.devices",    "run.cuda-aware",
                                          "data.remeasure", "run.meet-every"};
  return keys.contains(key) || key.starts_with("checkpoint.");
}

}  // namespace skerry
