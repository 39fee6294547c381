#include "planner/stand_ins.hpp"

#include <algorithm>

#include "base/units.hpp"
#include "data/file_options.hpp"
#include "network/large_model.hpp"
#include "network/network_settings.hpp"
#include "skerry/model.hpp"
#include "spec/cohort_settings.hpp"

namespace skerry {
namespace {

constexpr const char* stand_in = "stand-in";
constexpr int64_t usual_context = 2048;
constexpr int64_t usual_vocab = 50'304;
constexpr int64_t usual_batch = 256;

class NoTokens final : public Dataset {
 public:
  int64_t size() const override { return int64_t{1} << 40U; }
  Batch load(std::span<const int64_t> examples, const Key& /*key*/) const override {
    const Tensor zeros = at::zeros({std::ssize(examples), 1}, at::kLong);
    return {zeros, zeros};
  }
};

class NoData final : public DataSource {
 public:
  explicit NoData(const Section& data) : model_(data.sibling("model")) {
    context_ = model_.integer_or("context", "auto", "tokens in an example", Range::between(1, 1e8));
    vocab_ = model_.integer_or("vocab", "auto", "number of token ids", Range::between(1, 1e8));
  }

  Data open(const DataRequest& request) const override {
    auto saved = request.model_notes;
    const int64_t positions = parse_integer(saved["positions"]).value_or(usual_context);
    const int64_t context = model_.resolve("context", context_.value_or(std::min(usual_context, positions)));
    const auto tokens = std::make_shared<NoTokens>();
    return {{tokens}, tokens, {model_.resolve("vocab", vocab_.value_or(usual_vocab)), context, context}};
  }

 private:
  Section model_;
  std::optional<int64_t> context_;
  std::optional<int64_t> vocab_;
};

// The shapes of a transformer with exactly plan.parameters weights, for the strategies that go by matrices or
// blocks. Its embedding takes what the blocks leave, and is its output layer too.
class NoModel final : public Model {
 public:
  explicit NoModel(ModelSetup& setup) {
    int64_t left = setup.options().sibling("plan").integer("parameters", 1, "");
    const LargeModel shape(left);
    const int64_t width = shape.width;
    attention_flops_ = setup.data().context > 0 ? shape.attention_flops(setup.data().tokens) : 0;
    const auto add = [&](const std::string& name, int64_t rows, int64_t columns, int block) {
      if (rows > 0) setup.weight(name, {rows, columns}, constant_init(0), block);
      left -= rows * columns;
    };
    for (int block = 0; block < shape.blocks; ++block) {
      add(concat(block, ".attention.in"), 3 * width, width, block);
      add(concat(block, ".attention.out"), width, width, block);
      add(concat(block, ".mlp.in"), 4 * width, width, block);
      add(concat(block, ".mlp.out"), width, 4 * width, block);
    }
    const auto blocks = static_cast<int>(shape.blocks);
    if (blocks > 0 && setup.data().context > 0) {
      const int64_t tokens = setup.data().tokens;
      outline_ = {std::vector(blocks, static_cast<double>(width * (12 * width + tokens))),
                  std::vector(blocks, tokens * width),
                  {{4 * blocks, {0, blocks}}}};
      outline_.flops.push_back(static_cast<double>(left));
    }
    add("embedding", left / width, width, Slot::no_block);
    if (left > 0) setup.weight("rest", {left}, constant_init(0), Slot::no_block);
  }

  Tensor loss(Pass& /*pass*/, const Batch& /*batch*/) const override {
    throw RunError("a model that is only a size cannot train");
  }

  double extra_flops() const override { return attention_flops_; }
  BlockOutline outline(const Batch& /*examples*/) const override { return outline_; }

 private:
  double attention_flops_;
  BlockOutline outline_;
};

// They are registered only here, so that no other command offers them.
void register_stand_ins() {
  static const RegisterDataSource<NoData> data(stand_in, "only a shape");
  static const RegisterModel<NoModel> model(stand_in, "only a size");
}

bool has_data(const Config& config) {
  if (config.contains("data.factory")) return true;
  if (config.contains("data.kind") && !config.contains("data.train") &&
      config.at("data.kind").text != "tokens" && config.at("data.kind").text != "auto")
    return true;
  try {
    Options options(config);
    return !FileOptions(options.section("data")).train.files.empty();
  } catch (const InputError&) {
    return false;
  }
}

void refuse_epochs(const Config& config) {
  for (const auto& [key, setting] : config) {
    const std::string section = key.substr(0, key.find('.'));
    const bool counts_passes =
        section == "run" || section == federated_stage || config.contains(section + ".protocol");
    if (counts_passes && key == section + ".epochs" && setting.text != "none")
      throw InputError(key, " needs the data, which is not there; give ",
                       section == "run" ? "run.tokens or run.steps" : section + ".every", " in its place");
  }
}

}  // namespace

Plannable::Plannable(Config given) : config(std::move(given)) {
  register_stand_ins();
  const auto drop = [&](const auto& is_dropped) {
    std::erase_if(config, [&](const auto& entry) { return is_dropped(entry.first); });
  };
  Options options(config);
  const std::optional<int64_t> parameters = NetworkSettings(options).parameters;
  if (parameters) {
    if (config.contains("run.from"))
      throw InputError("a branch has the model of its trunk, so leave out run.from or plan.parameters");
    const auto is_of_shape = [](const std::string& key) {
      return key.starts_with("model.") && key != "model.context";
    };
    // A file may describe a small model that skerry train times as a large one.
    for (const auto& [key, setting] : config) {
      if (!is_of_shape(key)) continue;
      if (setting.place.empty())
        throw InputError(key, " has no effect on a plan with plan.parameters; keep one of the two");
      assumptions = {
          "The model is a transformer of plan.parameters weights, so [model] gives only the context."};
    }
    drop(is_of_shape);
    config["model.kind"] = {stand_in};
    config["plan.parameters"].text = concat(*parameters);
  }
  if (has_data(config) && !(parameters && config.contains("data.tokenize"))) return;

  refuse_epochs(config);
  if (config.contains("data.train"))
    assumptions.push_back(concat("The data ", config.at("data.train").text, " is not read."));
  drop([](const std::string& key) {
    return key.starts_with("data.") && key != "data.batch" && key != "data.global-batch";
  });
  config["data.kind"] = {stand_in};
  if (!config.contains("data.batch") && !config.contains("data.global-batch")) {
    config["data.batch"] = {concat(usual_batch)};
    assumptions.push_back(
        concat("A node's batch is taken to be ", usual_batch, " examples; data.batch sets it."));
  }
  if (!config.contains("model.context"))
    assumptions.push_back(
        concat("An example is taken to have ", usual_context, " tokens",
               config.contains("model.init") ? ", or fewer if model.init has fewer positions" : "",
               "; model.context sets that."));
  if (!parameters && !config.contains("model.vocab") && !config.contains("model.init"))
    assumptions.push_back(concat("The vocabulary is taken to have ", format_count(usual_vocab),
                                 " tokens; model.vocab sets it."));
}

}  // namespace skerry
