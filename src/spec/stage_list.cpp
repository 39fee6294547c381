#include "spec/stage_list.hpp"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "base/strings.hpp"
#include "spec/stage_rounds.hpp"
#include "spec/stage_warnings.hpp"

namespace skerry {
namespace {

constexpr const char* chosen_optimizer = "optimizer";

void require_known_stages(const std::vector<std::string>& names, const Section& strategy) {
  std::vector<std::string> known = stages().names();
  for (const std::string& name : optimizers().names()) known.push_back(name);
  known.emplace_back(chosen_optimizer);
  for (const std::string& name : names) {
    if (std::ranges::find(known, name) == known.end()) {
      strategy.refuse("stages",
                      concat("may name ", join(known), "; got '", name, "'", suggestion(name, known)));
    }
    if (std::ranges::count(names, name) > 1) strategy.refuse("stages", concat("names ", name, " twice"));
  }
}

// For a run whose nodes talk only to a server.
void require_no_collectives(const StrategySpec& strategy, const Section& options) {
  const std::string& leader = strategy.server->stage;
  for (const StageSpec& stage : strategy.stages) {
    if (!stage.syncs.empty())
      throw InputError("the stage ", stage.name, " makes nodes wait for each other, which they cannot under ",
                       leader, "; keep one of the two in strategy.stages",
                       strategy.protocol() == ProtocolKind::pairs
                           ? ""
                           : concat(", or set ", leader, ".protocol to lockstep"));
    if (stage.has_codec && stage.name != leader)
      options.sibling(stage.name)
          .refuse(options.sibling(stage.name).is_set("codec") ? "codec" : "reply-codec",
                  concat("would not be billed, since only ", leader, " sends anything; set ", leader,
                         ".codec in its place"));
  }
  const std::set<std::string> groups{"server", "updates", "relay", "clients", "client_eval"};
  for (const SeriesInfo& series : strategy.series) {
    if (groups.contains(series.stage))
      throw InputError("the series ", series.path(),
                       " clashes with a name that metrics.h5 already uses; rename its stage");
  }
}

// A round ends where the server's stage stands.
void require_sync_after_update(const StrategySpec& strategy) {
  const std::span later = std::span(strategy.stages).subspan(strategy.server_stage() + 1);
  const auto updater = std::ranges::find_if(later, &StageSpec::updates);
  if (updater == later.end() || !strategy.server->is_moved_to_lockstep) return;
  throw InputError("in lockstep, ", strategy.server->stage, " would sync before ", updater->name,
                   " has made the round's last update; set strategy.stages to clip, optimizer, ",
                   strategy.server->stage, " in place of strategy.kind");
}

// A stage's messages cover the weights once between them, also where it sends them in fragments. Messages of
// other state count by how often they come, so that the work adds up to one pass per sync of the weights.
StageWork work_of(const StageSpec& stage, const StageContext& context) {
  const int64_t weights = context.layout->size();
  const bool is_server = context.server && context.server->stage == stage.name;
  double bytes = is_server ? static_cast<double>(context.server->pace.upload_bytes) : 0;
  for (const Forecast& sync : stage.syncs) {
    const double share =
        static_cast<double>(stage.weights_sync().at.every()) / static_cast<double>(sync.at.every());
    bytes +=
        static_cast<double>(sync.billing.bytes.value_or(4 * weights)) * (sync.leaves_weights ? share : 1);
    const bool hands_on = sync.is_between_groups &&
                          std::set(sync.groups.begin(), sync.groups.end()).size() < sync.groups.size();
    if (hands_on) bytes += static_cast<double>(4 * weights);
  }
  const double per_byte = bytes > 0 ? static_cast<double>(weights) / bytes : 0;
  return {
      stage.has_codec ? per_byte : 0,
      stage.has_outer_rate || (is_server && context.server->protocol != ProtocolKind::pairs) ? per_byte : 0};
}

}  // namespace

size_t declare_series(std::vector<SeriesInfo>& all, const SeriesInfo& series) {
  static const std::set<std::string> groups{
      "data",  "trace",  "merge",  "train",   "eval",  "correlation", "comm",    "time",
      "ranks", "config", "inputs", "effects", "links", "recent_rows", "traffic", "outages"};
  static const std::set<std::string> axes{"", ".", "step", "node", "other_node"};
  const auto is_scale_of = [](const SeriesInfo& one, const SeriesInfo& vector) {
    return vector.entries > 0 && one.path() == vector.path() + "_entry";
  };
  const bool clashes = std::ranges::any_of(
      all, [&](const SeriesInfo& other) { return is_scale_of(series, other) || is_scale_of(other, series); });
  if (groups.contains(series.stage) || axes.contains(series.name) ||
      series.name.find('/') != std::string::npos || clashes)
    throw InputError("the series ", series.path(),
                     " has a name that metrics.h5 cannot hold or already uses; rename it or its stage");
  if (series.entries < 0) throw InputError("the series ", series.path(), " must have at least one entry");
  const auto known = std::ranges::find(all, series.path(), &SeriesInfo::path);
  if (known == all.end()) {
    all.push_back(series);
    return all.size() - 1;
  }
  if (known->entries != series.entries || known->is_per_node != series.is_per_node)
    throw InputError("the series ", series.path(), " is declared in two ways; give one another name");
  return static_cast<size_t>(known - all.begin());
}

std::vector<std::string> read_stage_names(Options& options) {
  options.keep_later("strategy.kind", "strategy.stages");
  const Section strategy = options.section("strategy");
  const std::string kind =
      strategy.choice("kind", "ddp", strategies().names(), "how the nodes work together");
  std::vector<std::string> names =
      strategy.list("stages", "a strategy of your own, such as: clip, optimizer, fedavg, diloco");
  std::ranges::transform(names, names.begin(), keyword);
  const bool is_own_list = !names.empty();
  if (!is_own_list) {
    names = strategies().at(kind);
  } else {
    options.omit("strategy.kind");
    options.resolve("strategy.stages", join(names));
  }
  require_known_stages(names, strategy);

  const auto is_optimizer = [](const std::string& name) {
    return name == chosen_optimizer || optimizers().contains(name);
  };
  const auto optimizer = std::ranges::find_if(names, is_optimizer);
  if (optimizer == names.end()) return names;
  if (std::ranges::count_if(names, is_optimizer) > 1)
    strategy.refuse("stages", "names two optimizers; keep one");
  const bool is_named = *optimizer != chosen_optimizer;
  // A strategy that brings its optimizer leaves another optim.kind unread, and so idle.
  const Setting* given = options.given("optim.kind");
  if (is_named && !is_own_list && given != nullptr && keyword(given->text) != *optimizer) return names;
  const std::string chosen = options.section("optim").choice("kind", is_named ? *optimizer : "adamw",
                                                             optimizers().names(), "the optimizer");
  if (is_named && chosen != *optimizer) {
    strategy.refuse("stages", concat("names ", *optimizer, ", but optim.kind is ", chosen,
                                     "; write 'optimizer' in its place"));
  }
  *optimizer = chosen;
  return names;
}

bool StageSpec::may_sync_at(int64_t step) const {
  return syncs.empty()
             ? !is_silent()
             : std::ranges::any_of(syncs, [&](const Forecast& sync) { return sync.comes_at(step); });
}

int64_t StageSpec::next_sync(int64_t step) const {
  int64_t first = std::numeric_limits<int64_t>::max();
  for (const Forecast& sync : syncs) {
    if (const int64_t next = sync.at.next_after(step); next <= sync.last_step) first = std::min(first, next);
  }
  return first;
}

const Forecast& StageSpec::weights_sync() const {
  const auto found = std::ranges::find(syncs.rbegin(), syncs.rend(), false, &Forecast::leaves_weights);
  return found == syncs.rend() ? syncs.front() : *found;
}

std::vector<std::string> StrategySpec::names() const {
  std::vector<std::string> all;
  all.reserve(stages.size() + 1);
  for (const StageSpec& stage : stages) all.push_back(stage.name);
  all.emplace_back("rejoin");
  return all;
}

std::string StrategySpec::unscalable_stage() const {
  for (const StageSpec& stage : stages) {
    if (!std::ranges::all_of(stage.syncs, &Forecast::is_proportional)) return stage.name;
  }
  return "";
}

void require_scalable(const std::string& stage) {
  if (stage.empty()) return;
  throw InputError("plan.parameters scales every message in proportion, but those of ", stage,
                   " depend on the shapes of the model's matrices; use skerry plan for the larger model");
}

StrategySpec rehearse(const std::vector<std::string>& names, StageContext& context) {
  StrategySpec strategy;
  NodeState state(at::kMeta);
  make_stages(names, context, state);
  for (const std::string& name : names) strategy.stages.push_back(context.stages.at(name));
  for (const StageSpec& stage : strategy.stages) strategy.work.push_back(work_of(stage, context));
  strategy.lockstep_rounds = context.lockstep_rounds;
  strategy.series = context.series;
  strategy.outer_schedule = context.outer_schedule;
  strategy.master_scope = context.master_scope;
  strategy.server = context.server;
  strategy.gradient_groups = context.gradient_groups;
  strategy.node_state = state.all.tensors();
  strategy.master_state = context.master.tensors();
  for (const auto& [name, tensor] : strategy.node_state) {
    const auto is_it = [&](const Tensor& other) { return other.is_same(tensor); };
    if (std::ranges::any_of(state.replicated, is_it) || std::ranges::any_of(state.unbilled, is_it))
      strategy.replicated_names.insert(name);
  }
  strategy.node_state_bytes = state.all.bytes();
  for (const Tensor& tensor : state.replicated)
    strategy.replicated_bytes += static_cast<int64_t>(tensor.nbytes());
  strategy.master_state_bytes = context.master.bytes();
  for (const auto& [name, shape] : context.client_state)
    strategy.client_state_bytes += static_cast<double>(strategy.node_state.at(name).nbytes());
  strategy.round_defaults = context.round_defaults;
  if (context.cohort && strategy.protocol() != ProtocolKind::cohort)
    context.cohort->section.refuse("protocol", "is cohort, but this stage has no server; remove it");
  if (strategy.protocol() != ProtocolKind::lockstep) {
    require_no_collectives(strategy, context.options);
  } else if (strategy.server) {
    require_sync_after_update(strategy);
  }
  require_sound_stages(strategy.stages);
  if (context.layout->is_scaled()) require_scaled_updates(strategy.stages);
  strategy.warnings = stage_warnings(strategy.stages, context.first_step, context.steps);
  strategy.warnings.insert(strategy.warnings.end(), context.warnings.begin(), context.warnings.end());
  return strategy;
}

}  // namespace skerry
