#include "spec/stage_rounds.hpp"

#include "io/run_files.hpp"
#include "spec/stage_setup.hpp"

namespace skerry {
namespace {

// In lockstep, a stage's round message goes to its server in a collective call of its own.
class StageWithMessage final : public Stage {
 public:
  StageWithMessage(std::unique_ptr<Stage> stage, Tensor message, Tensor reply)
      : stage_(std::move(stage)), message_(std::move(message)), reply_(std::move(reply)) {}

  void step(Node& node) override {
    if (node.starts_round()) message_.copy_(reply_);
    stage_->step(node);
    if (!node.ends_round()) return;
    const Group world = node.world();
    message_.div_(world.weight(node.id()));  // which makes it a plain mean
    world.mean_via_master(message_, {.stays_intact = true});
    reply_.copy_(message_);
  }

  void on_master(const Tensor& mean, int64_t step) override { stage_->on_master(mean, step); }

 private:
  std::unique_ptr<Stage> stage_;
  Tensor message_;
  Tensor reply_;
};

// Whether the stage has one regular sync of the weights, which sets them right away and leaves room for local
// steps.
bool ends_rounds(const StageSpec& stage, const StageContext& context) {
  if (context.server) return context.server->stage == stage.name;
  if (std::ranges::count(stage.syncs, false, &Forecast::leaves_weights) != 1 ||
      (stage.access && !stage.access->writes_params))
    return false;
  const Forecast& sync = stage.weights_sync();
  const int64_t every = sync.at.every();
  return every > 1 && every < int64_t{1} << 59U && sync.billing.overlap % every == 0 &&
         sync.last_step == Forecast{}.last_step;
}

// Of several stages that could end the rounds, the one with the longest period does.
std::optional<Period> find_lockstep_rounds(const std::vector<std::string>& names,
                                           const StageContext& context) {
  const StageSpec* owner = nullptr;
  const StageSpec* too_late = nullptr;
  for (const std::string& name : names) {
    const StageSpec& stage = context.stages.at(name);
    if (ends_rounds(stage, context) &&
        (owner == nullptr || stage.weights_sync().at.every() > owner->weights_sync().at.every())) {
      owner = &stage;
      too_late = nullptr;
    } else if (stage.needs_rounds) {
      too_late = &stage;
    }
  }
  if (too_late != nullptr && owner != nullptr)
    throw InputError("the stage ", too_late->name, " would see a round's last weights only after ",
                     owner->name, " has replaced them; put it before ", owner->name, " in strategy.stages");
  if (too_late != nullptr)
    throw InputError(
        "the stage ", too_late->name,
        " needs rounds of local steps, each of which ends in one sync of the weights; add a stage "
        "such as federated or diloco to strategy.stages, in place of any other that syncs");
  return owner == nullptr ? std::nullopt : std::optional(owner->weights_sync().at);
}

}  // namespace

std::vector<std::unique_ptr<Stage>> make_stages(const std::vector<std::string>& names, StageContext& context,
                                                NodeState& state,
                                                const std::function<void(const std::string&)>& before) {
  std::vector<std::unique_ptr<Stage>> stages;
  for (const std::string& name : names) {
    if (before) before(name);
    stages.push_back(make_stage(name, context, state));
  }
  const bool is_lockstep = !context.server || context.server->protocol == ProtocolKind::lockstep;
  if (is_lockstep) context.lockstep_rounds = find_lockstep_rounds(names, context);
  const Tensor zeros = at::zeros({}).expand({context.layout->size()});
  for (size_t i = 0; i < names.size(); ++i) {
    StageSpec& spec = context.stages.at(names[i]);
    if (!spec.has_round_message) continue;
    const std::string name = concat(spec.name, ".", round_reply_state);
    if (!is_lockstep) {
      context.master.declare(name, zeros);
      continue;
    }
    const Tensor reply = state.replicated.emplace_back(state.all.declare(name, zeros));
    stages[i] =
        std::make_unique<StageWithMessage>(std::move(stages[i]), state.round_messages.at(spec.name), reply);
    spec.syncs.push_back({.at = *context.lockstep_rounds, .via_master = true});
    if (spec.access) spec.access->syncs = true;
  }
  return stages;
}

}  // namespace skerry
