// Varies each option that `skerry list` shows, in each kind of run. The run must then change, or be refused.

#include <map>
#include <set>

#include "base/files.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "helpers.hpp"
#include "spec/catalogue.hpp"
#include "spec/run_spec.hpp"
#include "train/train.hpp"
#include "training.hpp"

namespace skerry {
namespace {

using Texts = std::map<std::string, std::string>;

// Large enough that each option has something to act on: uneven nodes and clients, and several syncs.
constexpr const char* usual_run = R"(
[run]
nodes = 4
steps = 12
threads = 1
device = cpu
[model]
layers = 2
heads = 2
width = 8
context = 4
[data]
train = text.txt
batch = 2
micro-batch = 2
[optim]
lr = 0.03
[eval]
examples = 6
every = 6
[network]
bandwidth = 1Mbit/s
[checkpoint]
every = 0
final = false
)";

// For the options whose type does not say what they take, or where the usual change is too small to show.
const Texts other_values{{"run.steps", "20"},
                         {"run.epochs", "0.01"},
                         {"run.tokens", "100"},
                         {"run.tokens-per-weight", "0.05"},
                         {"run.rounds", "1"},
                         {"run.stop-at-loss", "9"},
                         {"run.stop-at-time", "1ms"},
                         {"run.precision", "bf16"},
                         {"run.device", "cuda"},
                         {"strategy.kind", "local"},
                         {"strategy.stages", "sgd"},
                         {"model.preset", "gpt2-small"},
                         {"model.example-flops", "1e15"},
                         {"model.rope-scaling", "linear"},
                         {"model.window-layers", "0"},
                         {"model.vocab", "20"},
                         {"data.batch", "4"},
                         {"data.global-batch", "12"},
                         {"data.val", "other.txt"},
                         {"data.train", "other.txt"},
                         {"data.dtype", "uint8"},
                         {"optim.clip", "0.01"},
                         {"optim.eps", "0.01"},
                         {"eval.every", "3"},
                         {"eval.rounds", "1"},
                         {"correlation.every", "3"},
                         {"network.matrix", "links.csv"},
                         {"network.regions", "a,b,a,b"},
                         {"network.bandwidth", "3Mbit/s"},
                         {"network.latency", "1s"},
                         {"network.client-bandwidth", "1kbit/s"},
                         {"network.client-latency", "1s"},
                         {"network.uplink", "1kbit/s"},
                         {"network.server-region", "far"},
                         {"network.server-bandwidth", "1kbit/s"},
                         {"network.step-time", "1s"},
                         {"network.least-step-time", "1s"},
                         {"network.flops", "1GFLOP/s"},
                         {"network.slowdown", "1,2,3,4"},
                         {"network.host-bandwidth", "1kbit/s"},
                         {"network.collective", "tree"},
                         {"network.window", "1kB"},
                         {"network.streams", "2"},
                         {"network.sync-cost", "1s"},
                         {"network.byte-cost", "1h"},
                         {"network.codec-cost", "1h"},
                         {"network.outer-step-cost", "1h"},
                         {"network.gpus", "2"},
                         {"network.egress-price", "1"},
                         {"network.node-price", "1"},
                         {"pipeline.stages", "2"},
                         {"pipeline.micro-batches", "1"},
                         {"pipeline.schedule", "gpipe"},
                         {"pipeline.regions", "a,b,a"},
                         {"pipeline.codec", "int8"},
                         {"pipeline.rank", "2"},
                         {"plan.ladder", "ladder.csv"},
                         {"plan.rows", "all"},
                         {"failures.trace", "trace.csv"},
                         {"failures.rate", "0.3"},
                         {"failures.region-rate", "0.3"},
                         {"failures.duration", "3"},
                         {"failures.notice", "1s"},
                         {"failures.recovery", "1s"},
                         {"failures.state", "lost"},
                         {"failures.corrupt", "1:sign-flip"},
                         {"gossip.graph", "ring"},
                         {"ad-psgd.graph", "ring"},
                         {"plan.parameters", "7e9"},
                         {"failures.script", "1:1-9"},
                         {"clients.count", "12"},
                         {"clients.schedule", "clients.txt"},
                         {"clients.deadline", "1ms"},
                         {"clients.weighting", "equal"},
                         {"outer-schedule.warmup", "20"},
                         {"powersgd.min-compression", "100"},
                         {"sample.tokenizer", "gpt2"}};

// Exact sums are a promise that some runs keep anyway, and a model this small takes the least step time on
// any card. The others name code or other runs, which their own tests supply.
const std::set<std::string> not_varied{
    "run.reduce",    "network.gpu",  "run.plugin",   "run.from",          "model.init",
    "model.factory", "data.factory", "data.collate", "schedule.function", "outer-schedule.function"};

std::string other_value(const Option& listed, const std::string& now) {
  if (other_values.contains(listed.key)) return other_values.at(listed.key);
  if (listed.key.ends_with(".grace")) return "1s";
  const std::vector<std::string> words = split(listed.type, '|');
  if (words.front() == "integer") {
    const int64_t value = parse_integer(now).value_or(0);
    return concat(value > 8 ? 3 : value > 2 ? value / 2 : value == 2 ? 1 : 2);
  }
  if (words.front() == "number") {
    const double value = parse_real(now).value_or(0);
    return format_real(value == 0 ? 0.3 : value < 1e-4 ? 0.01 : value / 2);
  }
  if (words.size() < 2) ADD_FAILURE() << "give " << listed.key << " a value in other_values";
  return *std::ranges::find_if(words, [&](const std::string& word) { return word != now && word != "auto"; });
}

class EveryOption : public testing::TestWithParam<const char*> {
 protected:
  EveryOption() {
    start_mpi();
    Dice dice(1);
    for (const char* name : {"text.txt", "other.txt"}) {
      std::string text(603, 'a');
      for (char& letter : text) letter = static_cast<char>(dice.roll('a', 'g'));
      write_atomically(scratch_ / name, text);
    }
    write_atomically(scratch_ / "links.csv", "from,to,bandwidth,latency\na,a,1kbit/s,1s\n");
    write_atomically(scratch_ / "trace.csv", "seconds,event,node\n0.001,remove,1\n");
    write_atomically(scratch_ / "clients.txt", "0, 1\n");
  }

  // All in one source, so that no option excuses another.
  Config config(const Texts& changes) const {
    Config all = parse_ini(usual_run, scratch_ / "run.ini");
    const Config own = parse_ini(GetParam(), scratch_ / "run.ini");
    for (const auto& [key, setting] : own) all[key] = setting;
    for (const auto& [key, text] : changes) all[key] = {.text = text, .folder = scratch_ / ""};
    all["run.out"] = {(scratch_ / "run").string()};
    return all;
  }

  // A checksum of all that the run records, or nothing if it is refused.
  std::optional<uint32_t> outcome(const Config& options) const {
    Log quiet(Log::Style::silent);
    try {
      const World world;
      train(options, TrainMode::overwrite, world, quiet);
    } catch (const Error& error) {
      if (error.code() == ExitCode::diverged) return 0;
      EXPECT_EQ(error.code(), ExitCode::bad_input) << error.what();
      return std::nullopt;
    }
    return checksum_of_run(scratch_ / "run");
  }

  void vary(bool only_its_stages) const {
    const RunSpec spec(config({}), 1);
    const std::optional<uint32_t> usual = outcome(config({}));
    ASSERT_TRUE(usual);
    std::set<std::string> seen = not_varied;
    for (const Component& component : catalogue()) {
      const bool is_its = std::ranges::count(spec.settings.stage_names, component.name) > 0;
      if (component.kind == "codec" || component.kind == "merge rule" ||
          (only_its_stages && !(is_its && component.kind == "stage")))
        continue;
      for (const Option& listed : component.options) {
        // These are declared to change no result, or only its last bits.
        if (listed.effect == Effect::launch || listed.effect == Effect::rounding) continue;
        if (!seen.insert(listed.key).second) continue;
        const Option* read = spec.options().find(listed.key);
        const std::string value = other_value(listed, read == nullptr ? listed.fallback : read->value);
        // A stage's section is refused as a whole where the stage is absent, so one option of it is enough.
        if (component.kind == "stage" && !is_its && !seen.insert(component.name).second) continue;
        EXPECT_NE(outcome(config({{listed.key, value}})), usual) << listed.key << " = " << value;
      }
    }
  }

 private:
  Scratch scratch_;
};

class EveryStageOption : public EveryOption {};

TEST_P(EveryOption, ChangesTheRunOrIsRefused) { vary(/*only_its_stages=*/false); }
TEST_P(EveryStageOption, ChangesTheRunOrIsRefused) { vary(/*only_its_stages=*/true); }

INSTANTIATE_TEST_SUITE_P(
    Kinds, EveryOption,
    testing::Values(
        "strategy.kind = ddp", "strategy.kind = diloco\ndiloco.every = 4",
        "strategy.kind = fedbuff\nfedbuff.every = 2\nfedbuff.buffer = 2\nclients.count = 9\n"
        "network.slowdown = 1,3",
        "strategy.kind = halos\nhalos.every = 4\nhalos.relay-every = 2\nhalos.regional-buffer = 2\n"
        "network.regions = a,a,b,b\nnetwork.slowdown = 1,3,1,2",
        "strategy.kind = decoupled-diloco\ndecoupled-diloco.every = 4\nnetwork.slowdown = 1,1.3,2,3\n"
        "network.latency = 1ms\nnetwork.bandwidth = 100Mbit/s",
        "strategy.kind = federated\nfederated.every = 4\nclients.count = 9",
        "strategy.kind = diloco\ndiloco.every = 4\npipeline.stages = 3\nmodel.layers = 5"));

INSTANTIATE_TEST_SUITE_P(
    Strategies, EveryStageOption,
    testing::Values(
        "strategy.kind = async-diloco\nasync-diloco.every = 2\nnetwork.slowdown = 1,3,1,2",
        "strategy.kind = demo", "strategy.kind = eager-diloco\neager-diloco.every = 4",
        "strategy.kind = des-loc\ndes-loc.every = 2\ndes-loc.second-every = 4",
        "strategy.kind = mt-dao\nmt-dao.every = 2\nmt-dao.second-every = 4", "strategy.kind = gossip",
        "strategy.kind = ad-psgd\nnetwork.slowdown = 1,3,1,2",
        "strategy.kind = site-diloco\nsite-diloco.every = 4\nnetwork.regions = a,a,b,b",
        "strategy.kind = fedasync\nfedasync.every = 2\nnetwork.slowdown = 1,3,1,2",
        "strategy.kind = fedavg\nfedavg.every = 4\ndata.partition = contiguous",
        "strategy.kind = fedprox\nfederated.every = 4", "strategy.kind = late-sync",
        "strategy.kind = noloco\nnoloco.every = 4", "strategy.kind = powersgd\npowersgd.start = 2",
        "strategy.kind = scaffold\nfederated.every = 4\noptim.kind = sgd",
        "strategy.kind = sparseloco\nsparseloco.every = 4", "strategy.kind = sparta",
        "strategy.kind = streaming-diloco\nstreaming-diloco.every = 4\nstreaming-diloco.delay = 1\n"
        "streaming-diloco.blocks = 2\nmodel.layers = 4"));

}  // namespace
}  // namespace skerry
