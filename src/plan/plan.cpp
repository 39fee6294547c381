#include "plan/plan.hpp"

#include <algorithm>
#include <cmath>

#include "base/file_sets.hpp"
#include "base/strings.hpp"
#include "plan/catalogue.hpp"

namespace skerry {
namespace {

Placement place_nodes(const RunSettings& run, const World& world) {
  world.set_timeout(run.timeout_s);  // before anything that could hang
  const int64_t nodes = run.section.resolve("nodes", run.nodes.value_or(world.size()));
  if (nodes < world.size()) {
    run.section.refuse("nodes", concat("must be at least the rank count, ", world.size(), ", got ", nodes,
                                       "; start fewer ranks"));
  }
  return {static_cast<int>(nodes), world.size()};
}

double count_step_flops(const Plan& plan) {
  if (!plan.model_spec.has_model())
    throw InputError("model.factory is not set; name a function, such as my.py:make");
  if (plan.model_spec.layout().size() == 0) throw InputError("the model has no weights to train");
  const double weight_flops = 6 * static_cast<double>(plan.model_spec.layout().size()) *
                              static_cast<double>(plan.batches.shape().tokens);
  return static_cast<double>(plan.batches.batch()) * (weight_flops + plan.model_spec.model().extra_flops());
}

// The step at which the nodes have trained on this many batches between them, or else `most`.
double steps_for(double batches, double most, const Plan& plan) {
  // The nudge keeps 0.1 * 30 from counting as more than 3.
  batches = std::max(1.0, std::ceil(batches - 1e-9));
  const double with_all_live = std::min(most, std::ceil(batches / plan.nodes()));
  if (!plan.settings.failures.any() || with_all_live == most) return with_all_live;
  if (with_all_live > 1e8)
    throw InputError("with failures, a run of over 1e8 steps must be limited by run.steps");
  Membership membership = plan.membership;
  int64_t step = 0;
  while (batches > 0 && static_cast<double>(step) < most) {
    membership.advance_to(++step);
    batches -= static_cast<double>(std::ranges::count(membership.live(), true));
  }
  return static_cast<double>(step);
}

// The step at which the first limit is reached.
int64_t count_steps(const Plan& plan) {
  const RunSettings& run = plan.settings.run;
  if (!run.steps && !run.epochs && !run.tokens)
    throw InputError("the run has no end; set run.steps, run.epochs or run.tokens");
  const auto batch = static_cast<double>(plan.batches.batch());
  double steps = run.steps ? static_cast<double>(*run.steps) : INFINITY;
  if (run.epochs)
    steps = steps_for(*run.epochs * static_cast<double>(plan.batches.examples()) / batch, steps, plan);
  if (run.tokens) {
    const int64_t batch_count = (*run.tokens - 1) / (plan.batches.batch() * plan.batches.shape().tokens) + 1;
    steps = steps_for(static_cast<double>(batch_count), steps, plan);
  }
  if (steps * static_cast<double>(plan.tokens_per_step()) > 0x1p53) {
    throw InputError("the run would take over 9e15 tokens; lower run.steps, run.epochs or run.tokens");
  }
  return run.section.resolve("steps", static_cast<int64_t>(steps));
}

int64_t count_eval_examples(const Plan& plan) {
  const int64_t present = plan.batches.val_examples();
  const auto& wanted = plan.settings.eval.examples;
  if (present == 0 && wanted != 0) {
    throw InputError(
        "the validation data is too short for one example; give a longer data.val, raise data.val-fraction, "
        "or set eval.examples to 0");
  }
  return std::min(wanted.value_or(present), present);
}

}  // namespace

Plan::Plan(const Config& config, const World& world)
    : options(checked_options(config)),
      settings(options),
      placement(place_nodes(settings.run, world)),
      hardware(choose_hardware(settings.run, world)),
      batches(settings.data, options, nodes(), key("order")),
      model_spec(settings.model.kind, options.section("model"), batches.shape(), settings.model.init,
                 key("weights")),
      step_flops(count_step_flops(*this)),
      network(settings.network, nodes(), step_flops, key("jitter")),
      membership(settings.failures, nodes(), key("failures")),
      steps(count_steps(*this)),
      eval_examples(count_eval_examples(*this)) {
  options.resolve("run.device", c10::DeviceTypeName(hardware.device.type(), /*lower_case=*/true));
  // These are requests to one start of the run. The saved config must repeat the whole of it.
  options.resolve("run.stop-after", "none");
  options.resolve("data.remeasure", "false");

  rehearse_stages();
  if (!options.unread().empty()) require_known_options(options);
  fingerprint_inputs();
  check_ranks_agree(world);

  if (const auto unread = options.unread(); !unread.empty()) {
    warnings.push_back(concat("this run's strategy, optimizer and model do not use ", join(unread)));
  }
  const auto alphabet = [](const Metadata& notes) {
    return notes.contains("alphabet") ? notes.at("alphabet") : "";
  };
  if (const std::string saved = alphabet(model_spec.init_metadata()), own = alphabet(batches.data().notes);
      !saved.empty() && !own.empty() && saved != own) {
    warnings.emplace_back(
        "model.init was trained on a text with other characters, so its token ids mean other things");
  }
  if (settings.run.precision == "tf32" && hardware.device.is_cpu()) {
    warnings.emplace_back("run.precision is tf32, which on a CPU is fp32");
  }
  if (settings.run.precision == "bf16" && hardware.emulates_bf16)
    warnings.emplace_back("run.precision is bf16, which this GPU only emulates; fp32 is likely to be faster");
  if (options.given("run.precision") == nullptr && !hardware.device.is_cpu() && !hardware.emulates_bf16) {
    warnings.emplace_back(
        "run.precision is fp32 by default, which leaves the GPU's tensor cores unused; set it to bf16 for "
        "speed, or to fp32 to silence this");
  }
}

void Plan::rehearse_stages() {
  StageContext context = rehearsal(options, model_spec.layout(), batches.shares(), steps);
  NodeState state(at::kMeta);
  for (const std::string& name : settings.stage_names) make_stage(name, context, state);
  series = context.series;
  forecasts = context.forecasts;
  node_state_bytes = state.all.bytes();
  master_state_bytes = context.master.bytes();
  warnings.insert(warnings.end(), context.warnings.begin(), context.warnings.end());
}

// No option names a Python data set's contents or an IDX file's labels, so the examples are probed too.
void Plan::fingerprint_inputs() {
  for (const Option& option : options.declared()) {
    if (option.files.empty()) continue;
    const bool is_function = option.type == "file.py:function";
    inputs[option.key] =
        fingerprint(option.files) + (is_function ? option.value.substr(option.value.rfind(':')) : "");
  }
  uint32_t sum = checksum(format_ini(batches.data().notes));
  for (const SharedDataset& part : batches.data().train) {
    const Batch probe = part->load(std::array<int64_t, 2>{0, part->size() / 2}, Key(0));
    for (const Tensor& tensor : {probe.inputs.contiguous(), probe.targets.contiguous()}) {
      sum = checksum({static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()}, sum);
    }
  }
  inputs[examples_key] = concat(batches.examples(), "-", batches.val_examples(), "-", std::hex, sum);
}

void Plan::check_ranks_agree(const World& world) const {
  auto facts = options.resolved();
  std::erase_if(facts, [&](const auto& fact) { return options.find(fact.first)->effect == Effect::launch; });
  for (const auto& [key, print] : inputs) facts[key] = print;
  for (const auto& [key, value] : world.from_root([&] { return facts; })) {
    if (facts[key] != value) {
      throw InputError(key, " is not what it is on rank 0; give all ranks the same options and files");
    }
  }
}

std::vector<std::string> Plan::stage_names() const {
  std::vector<std::string> names = settings.stage_names;
  names.emplace_back("rejoin");
  return names;
}

}  // namespace skerry
