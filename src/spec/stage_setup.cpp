#include "spec/stage_setup.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "io/run_files.hpp"
#include "spec/lockstep_sync.hpp"
#include "spec/merging_server.hpp"
#include "spec/optimizer_stage.hpp"
#include "spec/outer_defaults.hpp"
#include "spec/server_options.hpp"

namespace skerry {
namespace {

constexpr const char* round_message_state = "round_message";

// Most state starts as one zero that is expanded, which this keeps small.
Tensor compact_copy(const Tensor& values, at::Device device) {
  std::vector<int64_t> sizes = values.sizes().vec();
  for (int64_t axis = 0; axis < values.dim(); ++axis) {
    if (values.stride(axis) == 0) sizes[axis] = std::min<int64_t>(sizes[axis], 1);
  }
  return copy_to(values.as_strided(sizes, values.strides()), device);
}

Tensor declare_node_state(const std::string& name, const Tensor& initial, bool is_fetched,
                          StageContext& context, NodeState& state) {
  Tensor tensor = state.all.declare(name, initial);
  if (context.replaces_nodes && !is_fetched && !context.blank_state.contains(name))
    context.blank_state[name] = compact_copy(initial, tensor.device());
  if (context.clients > 0 && !context.first_values.contains(name))
    context.first_values[name] = compact_copy(initial, tensor.device());
  return tensor;
}

std::unique_ptr<Optimizer> build_optimizer(const std::string& kind, Setup& setup) {
  std::unique_ptr<Optimizer> optimizer = optimizers().at(kind)(setup);
  if (setup.layout().is_scaled() && !optimizer->follows_scaling())
    throw InputError("the model scales the rates of its weights, and the optimizer ", kind,
                     " would ignore that; choose a built-in one, or have it apply each weight's Scaling and "
                     "set follows_scaling");
  return optimizer;
}

class StageSetup final : public Setup {
 public:
  StageSetup(const std::string& stage, Section options, StageContext& context, NodeState& state)
      : stage_(stage),
        prefix_(stage + "."),
        options_(std::move(options)),
        context_(&context),
        state_(&state),
        layout_(context.layout) {}

  const Section& options() const override { return options_; }
  const Layout& layout() const override { return *layout_; }
  const std::vector<double>& examples() const override { return context_->examples; }
  int clients() const override { return std::max(context_->clients, nodes()); }
  ProtocolKind protocol() const override {
    return context_->server ? context_->server->protocol : ProtocolKind::lockstep;
  }
  bool has_corrupt_nodes() const override { return context_->has_corrupt_nodes; }
  int64_t steps_for_now() const override { return context_->steps; }
  int64_t state_start() const override { return context_->state_starts[stage_]; }
  Key key(std::string_view purpose) const override { return context_->key.fold(prefix_).fold(purpose); }
  void access(const Access& access) override { context_->stages[stage_].access = access; }
  void uses_codec() override { context_->stages[stage_].has_codec = true; }
  std::vector<int> gradient_groups() const override {
    return state_->gradients_are_replicated ? context_->gradient_groups : std::vector<int>();
  }
  void warn(const std::string& message) override { context_->warnings.insert(message); }

  void scratch(const ScratchBytes& scratch) override {
    ScratchBytes& most = context_->stages[stage_].scratch;
    most = {std::max(most.working, scratch.working), std::max(most.held, scratch.held),
            std::max(most.gathered, scratch.gathered)};
  }

  void replicate_gradients(const std::vector<int>& groups) override {
    if (!groups.empty() && std::ssize(groups) != nodes())
      throw InputError("the stage ", stage_, " must give a group for each of the ", nodes(), " nodes");
    state_->gradients_are_replicated = true;
    context_->gradient_groups = groups;
  }

  std::vector<int> regions() const override {
    context_->stages[stage_].reads_regions = true;
    return context_->regions;
  }

  void forecast(const Forecast& sync) override {
    if ((!sync.groups.empty() || sync.is_between_groups) &&
        (std::ssize(sync.groups) != nodes() || sync.island_size))
      throw InputError("the forecast of ", stage_,
                       " must give either an island size, or a group for each of the ", nodes(), " nodes");
    context_->stages[stage_].syncs.push_back(sync);
  }

  int64_t steps() const override {
    context_->stages[stage_].reads_length = true;
    return context_->steps;
  }

  Schedule outer_schedule() override {
    context_->stages[stage_].has_outer_rate = true;
    if (!context_->outer_schedule)
      context_->outer_schedule.emplace(options_.sibling("outer-schedule"), context_->trunk);
    return [schedule = *context_->outer_schedule, steps = context_->steps](int64_t step) {
      return schedule.rate_at(1, step, steps);
    };
  }

  void master(Scope scope, const std::function<Tensor()>& weights) override {
    context_->stages[stage_].has_master = true;
    context_->master_scope = owner_scope_.value_or(scope);
    (context_->master_scope == Scope::master ? context_->master_weights : state_->master_weights) = weights;
  }

  void state_depends_on(const std::vector<std::string>& names) override {
    for (const std::string& name : names)
      context_->stages[stage_].state_options.push_back(options_.key(name));
  }

  Tensor initial_params() const override {
    if (layout_ == context_->layout) return context_->initial_params;
    const std::vector<Slot>& whole = context_->layout->slots();
    std::vector<Tensor> pieces{context_->initial_params.narrow(0, 0, 0)};
    for (const Slot& slot : layout_->slots()) {
      const auto source = std::ranges::find(whole, slot.name, &Slot::name);
      if (source == whole.end() || source->size != slot.size)
        throw RunError("the part ", prefix_, " has no initial weights, since the model has no ", slot.name,
                       " of that size");
      pieces.push_back(context_->initial_params.narrow(0, source->offset, source->size));
    }
    return at::cat(pieces);
  }

  Tensor state(const std::string& name, Scope scope, const Tensor& initial) override {
    const std::string full_name = prefix_ + name;
    scope = owner_scope_.value_or(scope);
    if (name == round_message_state || name == round_reply_state)
      throw InputError("the state ", full_name, " has a name that Skerry uses itself; give it another");
    // All of a rank's instances of the stage share the one master state, so each keeps its own list of the
    // names.
    if (scope == Scope::master ? !state_->master_names.insert(full_name).second
                               : state_->all.tensors().contains(full_name))
      throw InputError(
          "the state ", full_name,
          " is declared twice; give one another name, or build each helper on its own Setup::part");
    if (scope == Scope::master) return context_->master.declare(full_name, initial);
    const bool is_replicated = scope == Scope::replicated || state_->gradients_are_replicated;
    Tensor tensor = declare_node_state(full_name, initial, is_replicated, *context_, *state_);
    if (scope == Scope::client) context_->stages[stage_].has_client_state = true;
    if (scope == Scope::client && context_->clients > 0)
      context_->client_state[full_name] = tensor.sizes().vec();
    if (is_replicated) state_->replicated.push_back(tensor);
    if (state_->optimizer && optimizers().contains(stage_))
      state_->optimizer->emplace(full_name.substr(stage_.size() + 1), tensor);
    return tensor;
  }

  NamedTensors optimizer_state() const override {
    if (owner_scope_ == Scope::master)
      throw InputError(
          "the server of ", stage_,
          " asks for a node's optimizer state, which it cannot see; ask in the stage, and send it");
    if (!state_->optimizer)
      throw InputError("the stage ", stage_, " works on the optimizer's state; put optimizer before ", stage_,
                       " in strategy.stages");
    return *state_->optimizer;
  }

  void replicate_optimizer_state() override {
    const auto add = [](std::vector<Tensor>& list, const Tensor& tensor) {
      const auto is_it = [&](const Tensor& other) { return other.is_same(tensor); };
      if (tensor.defined() && std::ranges::none_of(list, is_it)) list.push_back(tensor);
    };
    for (const auto& [name, tensor] : optimizer_state()) add(state_->replicated, tensor);
    add(state_->unbilled, state_->missed_steps);
  }

  Tensor round_start(const RoundDefaults& defaults) override {
    context_->stages[stage_].needs_rounds = true;
    context_->round_defaults.counts_clients_equally |= defaults.counts_clients_equally;
    context_->round_defaults.keeps_partial_work |= defaults.keeps_partial_work;
    return start_of_round();
  }

  Tensor round_message() override {
    if (owner_scope_ || layout_ != context_->layout)
      throw InputError("only the stage ", stage_,
                       " itself can have a round's message, and no part or server of it");
    const Tensor zeros = at::zeros({}).expand({layout_->size()});
    context_->stages[stage_].has_round_message = true;
    context_->stages[stage_].needs_rounds = true;
    return state_->round_messages[stage_] = state_->all.declare(prefix_ + round_message_state, zeros);
  }

  Series series(const std::string& name, SeriesType type, const std::string& description) override {
    return declare(name, type, description, 0);
  }

  Series vector_series(const std::string& name, int64_t entries, const std::string& description) override {
    return declare(name, SeriesType::real, description, entries > 0 ? entries : -1);
  }

  std::unique_ptr<Optimizer> optimizer(Scope scope, const Section::Defaults& defaults) override {
    StageSetup inner = *this;
    Section::Defaults own = defaults;
    own.insert(part_defaults_.begin(), part_defaults_.end());
    // An outer step's rate is far above an inner one's, so the inner default would soon erase the weights.
    if (!optimizers().contains(stage_)) own.try_emplace("weight-decay", "0");
    context_->stages[stage_].default_optimizer = own.try_emplace("optimizer", "sgd").first->second;
    inner.options_ = options_.with_defaults(own).with_defaults(context_->outer_defaults[stage_]);
    const std::string kind = inner.options_.choice("optimizer", "sgd", optimizers().names(),
                                                   "the outer optimizer, whose options go in this section");
    inner.prefix_ += kind + ".";
    inner.owner_scope_ = owner_scope_.value_or(scope);
    if (layout_->is_scaled() && !optimizers().contains(stage_)) inner.layout_ = &outer_layout();
    return build_optimizer(kind, inner);
  }

  std::unique_ptr<Setup> part(const std::string& name, const Layout& layout,
                              const Section::Defaults& defaults) override {
    auto inner = std::make_unique<StageSetup>(*this);
    inner->options_ = options_.with_defaults(defaults);
    for (const auto& [option, value] : defaults) inner->part_defaults_[option] = value;
    inner->prefix_ += name + ".";
    inner->series_prefix_ += name + ".";
    inner->layout_ = &layout;
    return inner;
  }

  // The merge rule goes where the nodes' changes arrive, and only now is it known that no region has a
  // server.
  void finish() {
    if (merges_globally_) add_merge_rule(global_server, "");
  }

 private:
  // An outer gradient is a sum of the nodes' steps, so it has the scale of those.
  const Layout& outer_layout() {
    const auto layout = shared<Layout>("outer-layout", *layout_);
    for (size_t i = 0; i < layout_->slots().size(); ++i) {
      const double step = layout_->slots()[i].scaling.step;
      layout->scale(i, {.step = step, .gradient = step, .eps = step});
    }
    return *layout;
  }

  Series declare(const std::string& name, SeriesType type, const std::string& description, int64_t entries) {
    const bool is_per_node = owner_scope_ != Scope::master;
    return {declare_series(context_->series,
                           {stage_, series_prefix_ + name, type, description, is_per_node, entries}),
            is_per_node ? state_->sink : context_->server_sink};
  }

  void add_server(const std::function<std::unique_ptr<Server>(Setup&)>& make) override {
    if (!state_->served.insert(stage_).second)
      throw InputError("the stage ", stage_, " asks for a server twice, but can have only one");
    if (context_->servers.contains(stage_)) return;  // another of this rank's nodes has made it
    StageSetup own = for_server("");
    context_->servers[stage_] = make(own);
  }

  Tensor start_of_round() {
    if (!context_->cohort)
      return state_->round_start = state_->all.declare("round_start", context_->initial_params);
    if (!context_->cohort_start.defined())
      context_->cohort_start = copy_to(context_->initial_params, state_->all.device());
    return context_->cohort_start;
  }

  void add_model_server(const AsyncRounds& rounds, const AsyncServerFactory& make) override {
    if (owner_scope_ || layout_ != context_->layout)
      throw InputError("only the stage ", stage_,
                       " itself can ask for the model's server, and no part or server of it");
    const std::string other = context_->cohort   ? context_->cohort->stage
                              : context_->server ? context_->server->stage
                                                 : stage_;
    if (other != stage_ || !state_->channels.empty() || state_->lockstep_sync)
      throw InputError(other, " and ", stage_, " each have a server that holds the model; keep one");
    const ProtocolKind kind = read_protocol(options_, rounds, context_->cohort);
    const ServerSpec server{stage_, kind, rounds.sends_weights,
                            kind == ProtocolKind::lockstep && kind != rounds.protocol};
    const bool is_first = !context_->server;  // of this rank's nodes
    if (is_first) context_->server = server;
    if (kind == ProtocolKind::pairs) return add_pairs(rounds, make, is_first);
    state_depends_on({"protocol"});
    default_merge_ = kind == rounds.protocol ? rounds.merge : "mean";
    const MergeChoice merge(*this, default_merge_);
    context_->server->merges_rows = merge.needs_rows();
    if (server.protocol == ProtocolKind::lockstep) {
      state_->lockstep_sync = std::make_unique<LockstepSync>(*this, rounds, make, merge, context_->batches);
      return;
    }
    start_of_round();
    context_->stages[stage_].has_master = true;
    context_->master_scope = Scope::master;
    if (kind == ProtocolKind::quorum) {
      add_fragments(rounds, make, is_first);
      merge.allow_senders(options_, context_->server->pace.quorum->size, options_.key("quorum"));
      return;
    }
    const ServerChannel& channel = state_->channels.emplace_back(*this, context_->clients > 0);
    if (!is_first) return;
    context_->server->pace =
        read_pace(options_, rounds, kind, context_->cohort, channel, context_->clients > 0);
    add_rule(global_server, "", make);
    merges_globally_ = true;
  }

  // Two nodes share no earlier weights for a codec to build on, and have nothing for a merge rule to compare.
  void add_pairs(const AsyncRounds& rounds, const AsyncServerFactory& make, bool makes_rule) {
    start_of_round();
    state_->channels.emplace_back(layout_->size());
    if (!makes_rule) return;
    context_->server->pace =
        read_pairing(options_, rounds, nodes(), state_->channels.front(), key("partners"));
    add_rule(global_server, "", make);
  }

  // The rules of all fragments record into the same series.
  void add_fragments(const AsyncRounds& rounds, const AsyncServerFactory& make, bool makes_rules) {
    std::vector<Selection>& fragments = context_->server->fragments;
    if (makes_rules) fragments = read_fragments(options_, rounds, *layout_);
    state_->outbox = state_->all.declare("outbox", at::zeros({}).expand({layout_->size()}));
    for (int number = 0; number < std::ssize(fragments); ++number) {
      StageSetup part = *this;
      part.prefix_ += concat("fragment-", number, ".");
      part.layout_ = &fragments[number].layout();
      state_->channels.emplace_back(part, /*has_new_clients=*/false);
      if (!makes_rules) continue;
      part.add_rule(number, "", make);
      part.add_merge_rule(number, "");
    }
    if (makes_rules) context_->server->pace = read_quorum(options_, rounds, nodes(), state_->channels);
  }

  void add_regional_servers(int64_t every, const AsyncServerFactory& make) override {
    if (!context_->server || context_->server->stage != stage_ || every < 1)
      throw InputError("the stage ", stage_,
                       " must call serve_async before serve_regions, whose period is at least 1");
    if (protocol() != ProtocolKind::arrivals)
      options_.refuse("protocol", "must be arrivals, since the servers of the regions go at their own pace");
    context_->server->pace.counts_when_relayed =
        options_.choice("count-at", "global", {"global", "regional"},
                        "the server that an update must reach to count toward the run's steps and tokens") ==
        "global";
    if (std::exchange(context_->server->pace.relay_every, every) > 0) return;
    merges_globally_ = false;
    for (const int region : std::set(context_->regions.begin(), context_->regions.end())) {
      std::vector<int> senders;
      for (int node = 0; node < nodes(); ++node) {
        if (context_->regions[node] == region) senders.push_back(node);
      }
      add_rule(region, concat("region-", region, "."), make);
      add_merge_rule(region, concat("region-", region, "."), senders);
    }
  }

  StageSetup for_server(const std::string& prefix) const {
    StageSetup own = *this;
    own.owner_scope_ = Scope::master;
    own.prefix_ += prefix;
    own.series_prefix_ += prefix;
    return own;
  }

  void add_rule(int server, const std::string& prefix, const AsyncServerFactory& make) {
    StageSetup own = for_server(prefix);
    context_->rules[server] = make(own);
  }

  void add_merge_rule(int server, const std::string& prefix, const std::vector<int>& senders = {}) {
    StageSetup own = for_server(prefix);
    const MergeChoice merge(own, default_merge_);
    std::unique_ptr<AsyncServer>& rule = context_->rules.at(server);
    rule = with_merge_rule(std::move(rule), own, merge, context_->server->sends_weights, senders);
    if (state_->channels.back().is_sparse()) merge.allow_sparse(options_);
  }

  std::shared_ptr<void> find_shared(const std::string& name,
                                    const std::function<std::shared_ptr<void>()>& make) override {
    std::shared_ptr<void>& object = context_->shared[prefix_ + name];
    if (!object) object = make();
    return object;
  }

  std::string stage_;
  std::string prefix_;
  std::string series_prefix_;
  Section options_;
  Section::Defaults part_defaults_;
  StageContext* context_;
  NodeState* state_;
  const Layout* layout_;
  std::string default_merge_;
  bool merges_globally_ = false;
  std::optional<Scope> owner_scope_;  // an optimizer's state goes where its owner says
};

// A stage, and then what Skerry does on its behalf.
class StageWithSync final : public Stage {
 public:
  StageWithSync(std::unique_ptr<Stage> stage, std::unique_ptr<Stage> sync)
      : stage_(std::move(stage)), sync_(std::move(sync)) {}

  void step(Node& node) override {
    stage_->step(node);
    sync_->step(node);
  }

 private:
  std::unique_ptr<Stage> stage_;
  std::unique_ptr<Stage> sync_;
};

}  // namespace

std::unique_ptr<Optimizer> make_optimizer(const std::string& name, StageContext& context, NodeState& state) {
  StageSetup setup(name, context.options.sibling("optim"), context, state);
  setup.access({.reads_grads = true, .writes_params = true, .syncs = false, .follows_scaling = true});
  state.optimizer.emplace();
  return build_optimizer(name, setup);
}

std::unique_ptr<Stage> make_stage(const std::string& name, StageContext& context, NodeState& state) {
  context.stages[name] = {name};
  if (!optimizers().contains(name)) {
    Section options = context.options.sibling(name);
    if (const Section::Defaults& outer = outer_defaults(name, context, state); outer.contains("lr"))
      options = options.with_defaults({{"lr", outer.at("lr")}});
    StageSetup setup(name, options, context, state);
    std::unique_ptr<Stage> stage = stages().at(name)(setup);
    setup.finish();
    if (!state.lockstep_sync) return stage;
    if (std::optional<Access>& access = context.stages[name].access) access->syncs = true;
    return std::make_unique<StageWithSync>(std::move(stage), std::move(state.lockstep_sync));
  }
  Tensor& missed = state.missed_steps;
  if (context.may_skip_weights) {
    missed = declare_node_state(concat(name, ".", missed_steps_state),
                                at::zeros({std::ssize(context.layout->slots()) + 1}, at::kLong),
                                state.gradients_are_replicated, context, state);
    if (state.gradients_are_replicated) state.unbilled.push_back(missed);
  }
  return std::make_unique<OptimizerStage>(make_optimizer(name, context, state), *context.layout, missed,
                                          state.gradients_are_replicated);
}

}  // namespace skerry
