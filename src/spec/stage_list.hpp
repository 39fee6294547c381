#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/node_weights.hpp"
#include "base/options.hpp"
#include "network/model_chain.hpp"
#include "network/scheduler.hpp"
#include "skerry/stage.hpp"
#include "spec/cohort_settings.hpp"
#include "spec/schedule.hpp"
#include "spec/server_channel.hpp"
#include "state/named_state.hpp"

namespace skerry {

/// The stages that strategy.kind or strategy.stages asks for, with the optimizer under its own name.
std::vector<std::string> read_stage_names(Options& options);

/// A dataset that a stage has declared.
struct SeriesInfo {
  std::string stage;
  std::string name;
  SeriesType type;
  std::string description;
  bool is_per_node;     ///< or else the server's
  int64_t entries = 0;  ///< of a vector

  std::string path() const { return stage + "/" + name; }
};

/// Adds a series unless it is there, and returns its index. Throws InputError for a name that metrics.h5 has
/// no room for.
size_t declare_series(std::vector<SeriesInfo>& all, const SeriesInfo& series);

/// What one stage has declared.
struct StageSpec {
  std::string name;
  std::optional<Access> access{};
  std::vector<Forecast> syncs{};
  std::vector<std::string> state_options{};  ///< see Setup::state_depends_on()
  ScratchBytes scratch{};
  bool reads_length = false;
  bool reads_regions = false;
  bool has_master = false;
  bool has_codec = false;
  bool has_outer_rate = false;
  bool has_client_state = false;
  bool needs_rounds = false;
  bool has_round_message = false;
  std::string default_optimizer{};  ///< if it has called Setup::optimizer()

  /// Whether it is known to turn the gradients into an update, as an optimizer does.
  bool updates() const { return access && access->reads_grads && access->writes_params; }

  bool is_silent() const { return access && !access->syncs; }
  bool may_sync_at(int64_t step) const;

  /// Whether it may make syncs that a forecast does not know of.
  bool is_unannounced() const { return syncs.empty() && !is_silent(); }

  /// The first announced sync after `step`. There must be one announced.
  int64_t next_sync(int64_t step) const;

  /// The last one announced that may change the weights, or else the first. There must be one announced.
  const Forecast& weights_sync() const;
};

/// What the stage whose server holds the model has declared.
struct ServerSpec {
  std::string stage;
  ProtocolKind protocol;
  bool sends_weights;
  bool is_moved_to_lockstep;           ///< by the option, so its stage may stand where no sync can
  bool merges_rows = false;            ///< its merge rule needs each sender's own change
  std::vector<Selection> fragments{};  ///< under a quorum
  Pace pace{};                         ///< outside lockstep; its sizes are those of the weights alone
};

/// What all of a rank's stages are built from, and what they declare between them.
struct StageContext {
  Section options;  ///< any section of the run
  const Layout* layout;
  std::vector<double> examples;  ///< of each node
  int64_t steps;
  Tensor initial_params;
  NamedState master;  ///< on the meta device except on rank 0
  Key key{0};
  bool may_skip_weights = false;  ///< in a backward pass
  int64_t first_step = 0;
  const Trunk* trunk = nullptr;
  std::map<std::string, int64_t> state_starts{};     ///< by stage; 0 where it is left out
  std::optional<ScheduleSettings> outer_schedule{};  ///< once a stage has asked for it
  std::optional<Scope> master_scope{};               ///< once a stage has named a master
  std::function<Tensor()> master_weights{};          ///< if that is Scope::master
  SeriesSink* server_sink = nullptr;
  std::vector<SeriesInfo> series{};
  std::map<std::string, StageSpec> stages{};
  std::map<std::string, std::unique_ptr<Server>> servers{};      ///< by stage
  std::vector<int> regions = std::vector<int>(examples.size());  ///< of each node or client
  std::vector<int> gradient_groups{};                            ///< see Setup::replicate_gradients()
  NodeWeights batches{};
  std::optional<ServerSpec> server{};
  /// Outside lockstep: by region and global_server, or under a quorum by fragment.
  std::map<int, std::unique_ptr<AsyncServer>> rules{};
  std::set<std::string> warnings{};
  std::map<std::string, std::shared_ptr<void>> shared{};  ///< see Setup::shared()

  double inner_lr = 0;
  std::map<std::string, Section::Defaults> outer_defaults{};  ///< by stage; see spec/outer_defaults.hpp

  std::optional<CohortSettings> cohort{};
  int clients = 0;                          ///< 0 unless the nodes change their client from round to round
  std::optional<Period> lockstep_rounds{};  ///< their ends, once all stages are made
  RoundDefaults round_defaults{};
  Tensor cohort_start{};  ///< the weights from which all of this rank's seats start their round
  bool has_corrupt_nodes = false;
  bool replaces_nodes = false;  ///< in a failure
  NamedTensors blank_state{};   ///< the first values of what such a node does not fetch
  NamedTensors first_values{};  ///< of the state that a new client starts with; these broadcast to its shape
  std::map<std::string, std::vector<int64_t>>
      client_state{};  ///< the shapes of the part of that which a client keeps
};

/// What one node's stages have declared.
struct NodeState {
  explicit NodeState(at::Device device) : all(device) {}

  NamedState all;
  std::optional<NamedTensors> optimizer;  ///< the inner one's part of that, once it is made
  Tensor missed_steps;                    ///< see OptimizerStage
  std::vector<Tensor> replicated;
  std::vector<Tensor> unbilled;  ///< also replicated, but only Skerry's own bookkeeping
  std::set<std::string>
      master_names;              ///< of the master state that these stages, or their servers, have declared
  std::set<std::string> served;  ///< the stages that have asked for a Server
  bool gradients_are_replicated = false;
  SeriesSink* sink = nullptr;
  std::function<Tensor()> master_weights;  ///< where the nodes hold the master
  Tensor round_start;                      ///< except in a cohort
  std::vector<ServerChannel> channels;     ///< to the model's server, outside lockstep; one for each fragment
  Tensor outbox;                           ///< under a quorum: each fragment as it was last pulled
  std::unique_ptr<Stage> lockstep_sync;    ///< what stands for that in lockstep, until it joins its stage
  std::map<std::string, Tensor> round_messages;  ///< by stage
};

/// What a list of stages has declared in a rehearsal.
struct StrategySpec {
  std::vector<StageSpec> stages;
  std::vector<SeriesInfo> series;
  std::optional<ScheduleSettings> outer_schedule;
  std::optional<Scope> master_scope;
  std::optional<ServerSpec> server;
  std::optional<Period> lockstep_rounds;  ///< their ends, in a lockstep run that has rounds
  NamedTensors node_state;                ///< with no memory, like the next
  NamedTensors master_state;
  std::set<std::string> replicated_names;
  std::vector<int> gradient_groups;  ///< see Setup::replicate_gradients()
  double node_state_bytes = 0;       ///< beside weights and gradients
  int64_t replicated_bytes = 0;      ///< the part of that which a rejoining node fetches
  double master_state_bytes = 0;
  double client_state_bytes = 0;  ///< of each client that has taken part
  RoundDefaults round_defaults;
  std::vector<StageWork> work;                     ///< by stage
  std::vector<std::vector<Fragment>> fragments{};  ///< of each stage, for a pipeline
  std::vector<std::string> warnings;

  ProtocolKind protocol() const { return server ? server->protocol : ProtocolKind::lockstep; }

  bool reads_regions() const { return std::ranges::any_of(stages, &StageSpec::reads_regions); }

  /// The place of the server's stage in the list.
  int server_stage() const {
    return static_cast<int>(std::ranges::find(stages, server->stage, &StageSpec::name) - stages.begin());
  }

  /// The stages, and then the engine's own "rejoin".
  std::vector<std::string> names() const;

  /// A stage whose messages would not grow in proportion to a larger model, or "".
  std::string unscalable_stage() const;
};

/// Throws InputError unless `stage`, from StrategySpec::unscalable_stage(), is "".
void require_scalable(const std::string& stage);

/// Constructs the stages once, in a context whose tensors are on the meta device and so take no memory.
StrategySpec rehearse(const std::vector<std::string>& names, StageContext& context);

}  // namespace skerry
