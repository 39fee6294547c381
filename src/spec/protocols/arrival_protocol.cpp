#include <algorithm>

#include "base/files.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "network/quorum_scheduler.hpp"
#include "spec/length.hpp"
#include "spec/protocols/arrival_forecast.hpp"
#include "spec/protocols/async_start.hpp"
#include "spec/run_spec.hpp"

namespace skerry {
namespace {

// Equal for two runs whose rounds come in the same order and are stored in the same way.
std::string schedule_checksum(const RunSpec& spec) {
  auto options = spec.options().resolved();
  // Runs that are older than these options have a checksum without them.
  for (const auto& [key, neutral] : {std::pair("network.least-step-time", "0s"),
                                     {"plan.scale-flops", "true"},
                                     {"network.stack", "ideal"}}) {
    if (options[key] == neutral || spec.options().find(key)->unmet) options.erase(key);
  }
  std::erase_if(options, [](const auto& option) {
    const std::string& key = option.first;
    return key == "network.matrix" || key == "network.collective" || key == "failures.trace" ||
           key == "failures.corrupt" || is_price_key(key) ||
           (!is_network_key(key) && !key.starts_with("failures.") && !key.starts_with("clients.") &&
            key != "run.seed" && key != "data.partition" && key != "data.shuffle");
  });
  const Pace pace = pace_of(spec, spec.strategy);
  std::string facts =
      concat(format_ini(options), spec.settings.network.matrix_text, spec.settings.failures.trace_text, " ",
             format_real(spec.step_flops), " ", spec.examples_per_step(), " ", pace.every, " ",
             format_real(pace.grace_s), " ", pace.is_dynamic, " ", pace.upload_bytes, " ", pace.relay_every,
             pace.is_dynamic && pace.rounds_up ? " up" : "", pace.counts_when_relayed ? " relayed" : "");
  if (const std::optional<Quorum>& quorum = pace.quorum)
    facts += concat(" ", quorum->size, " ", quorum->period, " ", format_real(quorum->grace_s.value_or(-1)),
                    " ", quorum->fragments.size());
  if (!spec.batches.weights().are_equal()) facts += " " + join(pace.batches);
  for (size_t node = 0; pace.pairing && node < pace.pairing->neighbours.size(); ++node)
    facts += " " + join(pace.pairing->neighbours[node]);
  if (pace.pairing) facts += " pairs";
  if (pace.counts_batches_by_client) facts += " own";
  if (pace.download_bytes != pace.relay_bytes) facts += concat(" ", pace.download_bytes);
  for (const SeriesInfo& series : spec.strategy.series) {
    if (series.is_per_node) facts += concat(" ", series.path(), series.entries);
  }
  return concat(checksum(facts));
}

std::vector<double> node_loads(const RunSpec& spec) {
  std::vector<double> loads(spec.nodes);
  const auto scheduler = scheduler_for(spec, spec.strategy, spec.network, spec.first_step);
  for (int64_t left = int64_t{20} * spec.nodes; left > 0 && scheduler->steps() < spec.steps;) {
    for (const Event& event : scheduler->advance()) {
      if (!delivers_updates(event)) continue;
      loads[event.who] += static_cast<double>(event.round.updates);
      --left;
    }
  }
  return loads;
}

// Each node goes at its own pace, and a server takes each round as it arrives, or each fragment from a
// quorum.
class ArrivalProtocol final : public Protocol {
 public:
  ArrivalProtocol(const RunSpec& spec, const StrategySpec& strategy) : Protocol(spec, strategy) {}

  Traits traits() const override {
    return {.has_server = true,
            .model_is_mean = pace().pairing.has_value(),
            .servers = pace().pairing           ? Servers::none
                       : pace().relay_every > 0 ? Servers::regional
                                                : Servers::one,
            .network_decides_losses = true,
            .makes_up_for_absences = true,
            .has_even_steps = has_even_steps(),
            .shortest_round = pace().quorum ? pace().quorum->period : pace().every,
            // The global server has its weights and an inbox. A region's has its weights, an anchor and a
            // message.
            .model_copies_on_root =
                2 + 3 * regional_servers() + copies_in_a_turn() + (pace().pairing ? spec_->nodes : 0),
            .updates_on_record = pace().every,
            .has_rounds_under_way = true};
  }

  void require_fit() const override {
    const Settings& settings = spec_->settings;
    if (settings.clients) require_fitting_clients(*settings.clients);
    for (const StageSpec& other : strategy_->stages) {
      if (other.needs_rounds && pace().quorum)
        throw InputError("the stage ", other.name,
                         " needs rounds, but under a quorum each fragment has its own; "
                         "leave it out of strategy.stages, or give ",
                         stage(), " another protocol");
      if (other.has_round_message && pace().pairing)
        throw InputError("the stage ", other.name, " sends to a server, but under ", stage(),
                         " there is none; keep one of the two in strategy.stages");
      if (other.has_round_message && pace().relay_every > 0)
        throw InputError("the stage ", other.name, " sends to one server of its own, but under ", stage(),
                         " the nodes reach only their region's; keep one of the two in strategy.stages");
    }
    scheduler_for(*spec_, *strategy_, spec_->network,
                  spec_->first_step);  // checks that all can reach their servers
  }

  double last_step(double examples) const override {
    constexpr double most_followed = 1e7;
    const double at_full_batches = last_step_at_full_batches(examples, *spec_);
    if (has_even_steps()) return at_full_batches;
    if (spec_->settings.trunk || at_full_batches > most_followed)
      throw InputError(
          "with unequal batches, the tokens of an asynchronous step vary; give a branch, or a run of "
          "over 1e7 steps, its length as run.steps alone");
    const auto scheduler = scheduler_for(*spec_, *strategy_, spec_->network, spec_->first_step);
    for (;;) {
      for (const Event& event : scheduler->advance()) {
        examples -= static_cast<double>(event.examples);
        if (examples <= 0 || static_cast<double>(event.step) >= step_limit(*spec_))
          return std::min(static_cast<double>(event.step), step_limit(*spec_));
      }
    }
  }

  int64_t last_scheduled_step(int64_t step) const override {
    if (!pace().counts_when_relayed) return step + pace().every;
    const auto scheduler = scheduler_for(*spec_, *strategy_, spec_->network, AsyncStart(*spec_).step);
    while (scheduler->steps() < step) scheduler->advance();
    return scheduler->received_steps() + pace().every;
  }

  std::vector<double> loads() const override { return node_loads(*spec_); }

  bool continues(const Trunk& trunk, bool has_same_data) const override {
    return trunk.metrics().attribute(schedule_attribute) == schedule_checksum(*spec_) &&
           spec_->batches.first_position() > 0 && has_same_data;
  }

  RunForecast forecast(const Stretch& stretch) const override { return forecast_async(*spec_, stretch); }

  std::string describe_messages() const override {
    const Pace whole = pace_of(*spec_, *strategy_);
    if (whole.quorum) {
      return concat("  round     ", format_count(whole.quorum->period), " updates, in which ",
                    format_count(whole.upload_bytes), " bytes go to the server and ",
                    format_count(whole.download_bytes), " back, in ",
                    counted(std::ssize(whole.quorum->fragments), "fragment"), describe_lag(whole), "\n");
    }
    if (whole.pairing)
      return concat("  round     ", counted(whole.every, "update"), ", then ",
                    format_count(whole.upload_bytes), " bytes to a neighbour and as many back\n");
    return concat("  round     ", whole.is_dynamic ? "up to " : "", format_count(whole.every),
                  " updates, then ", format_count(whole.upload_bytes), " bytes to the server and ",
                  format_count(whole.download_bytes), " back\n");
  }

  std::map<std::string, std::string> attributes() const override {
    std::map<std::string, std::string> all{{schedule_attribute, schedule_checksum(*spec_)}};
    if (pace().relay_every > 0) all[regional_servers_attribute] = "true";
    if (pace().quorum) all[fragments_attribute] = concat(pace().quorum->fragments.size());
    if (pace().pairing) all[pairs_attribute] = "true";
    return all;
  }

 private:
  const Pace& pace() const { return strategy_->server->pace; }
  const std::string& stage() const { return strategy_->server->stage; }

  bool has_even_steps() const {
    return spec_->batches.weights().are_equal() || !spec_->settings.run.has_budget();
  }

  // Even the nearest node needs the request, and then its upload, to cross the link.
  std::string describe_lag(const Pace& whole) const {
    const Network& network = spec_->network;
    const auto fragments = static_cast<double>(whole.quorum->fragments.size());
    double least_s = INFINITY;
    double step_s = INFINITY;
    for (int node = 0; node < spec_->nodes; ++node) {
      const Route up = network.from_client(node);
      least_s = std::min(least_s, fragments * (network.to_client(node).latency_s + up.latency_s) +
                                      network.bits(whole.upload_bytes) / up.bits_per_s);
      step_s = std::min(step_s, network.usual_step_ns(node) / 1e9);
    }
    const double steps =
        least_s / std::min<double>(fragments, QuorumScheduler::most_turns_in_flight) / step_s;
    return steps > static_cast<double>(whole.quorum->period) && std::isfinite(steps)
               ? concat("; the link stretches that to at least ", format_count(std::llround(steps)),
                        " updates")
               : "";
  }

  int copies_in_a_turn() const {
    return pace().quorum ? 1 + spec_->nodes / static_cast<int>(pace().quorum->fragments.size()) : 0;
  }

  int regional_servers() const {
    std::set<int> regions;
    for (int node = 0; pace().relay_every > 0 && node < spec_->nodes; ++node)
      regions.insert(spec_->network.region_of(node));
    return static_cast<int>(regions.size());
  }

  void require_fitting_clients(const ClientSettings& clients) const {
    if (pace().pairing) {
      throw InputError(
          "the options under [clients] need a server that draws them, but under ", stage(),
          " there is none; choose a strategy such as federated or fedbuff, or leave the options out");
    }
    if (pace().quorum) {
      throw InputError(
          "the options under [clients] need rounds, after which a seat can change hands, but under a "
          "quorum a node never pauses; set ",
          stage(), ".protocol to cohort, or leave the options out");
    }
    if (pace().relay_every > 0) {
      throw InputError(
          "the options under [clients] need a strategy with one server, since a client has no "
          "region of its own to report to; choose one such as federated or fedbuff, or leave the options "
          "out");
    }
    if (spec_->has_clients() && spec_->settings.failures.any())
      throw InputError(
          "[failures] is for machines, but these nodes are seats for sampled clients; use clients.dropout");
    clients.section.used_only_if({"dropout"}, {spec_->has_clients(), "clients.count", "is above run.nodes"});
    for (const auto& [name, is_set] : {std::pair("schedule", !clients.schedule.empty()),

                                       {"deadline", clients.deadline_s > 0},
                                       {"weighting", clients.weighting != "auto"},
                                       {"stragglers", clients.stragglers != "auto"}}) {
      if (is_set)
        clients.section.refuse(name, concat("is for a cohort that the server waits for, but ", stage(),
                                            " takes each round as it arrives; leave it out, or set ", stage(),
                                            ".protocol to cohort"));
    }
  }
};

}  // namespace

std::unique_ptr<const Protocol> make_arrival_protocol(const RunSpec& spec, const StrategySpec& strategy) {
  return std::make_unique<ArrivalProtocol>(spec, strategy);
}

}  // namespace skerry
