#include "spec/outer_defaults.hpp"

#include <algorithm>

#include "spec/stage_setup.hpp"

namespace skerry {
namespace {

// An outer gradient is a change of the weights, so a step should be about as large as that gradient. With an
// eps far above the gradient's entries, these rules make a step of lr / eps times its size, and damp only
// outliers.
const std::map<std::string, Section::Defaults> damped_rules{
    {"adagrad", {{"lr", "0.1"}, {"eps", "0.1"}}},
    {"adam", {{"lr", "0.1"}, {"eps", "0.1"}}},
    {"adamw", {{"lr", "0.1"}, {"eps", "0.1"}}},
    {"qhadamw", {{"lr", "0.1"}, {"eps", "0.1"}, {"beta1", "0.9"}}},
    {"rmsprop", {{"lr", "0.1"}, {"eps", "0.1"}, {"momentum", "0"}}}};

// A stage reads its rate before or after it asks for its optimizer, so only a trial construction tells in
// time.
std::string default_optimizer_of(const std::string& stage, const StageContext& context,
                                 const NodeState& earlier) {
  StageContext trial{context.options,
                     context.layout,
                     context.examples,
                     context.steps,
                     at::empty({context.layout->size()}, at::kMeta),
                     NamedState(at::kMeta)};
  trial.outer_schedule = context.outer_schedule;
  trial.cohort = context.cohort;
  trial.regions = context.regions;
  trial.gradient_groups = context.gradient_groups;
  trial.clients = context.clients;
  trial.outer_defaults[stage] = {};
  NodeState state(at::kMeta);
  state.optimizer = earlier.optimizer;
  state.gradients_are_replicated = earlier.gradients_are_replicated;
  make_stage(stage, trial, state);
  return trial.stages.at(stage).default_optimizer;
}

// Whether a tiny gradient leads to a far larger step, as under Adam, Lion or sign descent.
bool normalises_gradients(const std::string& optimizer) {
  Layout layout;
  layout.add("matrix", {4, 4}, 0);
  const Tensor params = at::zeros({layout.size()});
  const Tensor grads = at::linspace(-1e-4, 1e-4, layout.size());
  Options defaults;
  StageContext toy{defaults.section("run"), &layout, {1}, 1, params, NamedState(at::kCPU)};
  NodeState state(at::kCPU);
  try {
    const at::NoGradGuard no_grad;
    make_optimizer(optimizer, toy, state)->step(params, grads, 1);
  } catch (const std::exception&) {
    return true;  // a plug-in may refuse the toy model, and the smaller rate is the safe one
  }
  return (params.norm() > 20 * grads.norm()).item<bool>();
}

Section::Defaults choose_outer_defaults(const std::string& stage, const StageContext& context,
                                        const NodeState& earlier) {
  const Section options = context.options.sibling(stage);
  if (!options.is_set("optimizer")) return {};
  const std::string usual = default_optimizer_of(stage, context, earlier);
  if (usual.empty()) return {};
  const std::string chosen = options.choice("optimizer", usual, optimizers().names(), "");
  if (chosen == usual) return {};
  if (damped_rules.contains(chosen)) return damped_rules.at(chosen);
  // The rate of a rule that normalises is the size of its step, which must follow how far the nodes move.
  // Muon's step has smaller entries than a step of signs.
  if (chosen == "muon") return {{"lr", concat(std::min(0.03, 10 * context.inner_lr))}};
  if (normalises_gradients(chosen)) return {{"lr", concat(std::min(0.01, 3 * context.inner_lr))}};
  return usual == "sgd" ? Section::Defaults{} : Section::Defaults{{"lr", "0.7"}};
}

}  // namespace

const Section::Defaults& outer_defaults(const std::string& stage, StageContext& context,
                                        const NodeState& earlier) {
  if (!context.outer_defaults.contains(stage))
    context.outer_defaults[stage] = choose_outer_defaults(stage, context, earlier);
  return context.outer_defaults.at(stage);
}

}  // namespace skerry
