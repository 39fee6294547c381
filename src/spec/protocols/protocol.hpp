#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "network/scheduler.hpp"
#include "spec/forecast.hpp"

namespace skerry {

class Trunk;
struct StrategySpec;

/// The rule by which a run's nodes take turns: in lockstep, in cohorts of clients, or each at its own pace.
/// It answers, without training, every question whose answer depends on that rule.
class Protocol {
 public:
  struct Traits {
    bool has_server = false;     ///< the run's model is a server's, and the nodes make no collective calls
    bool model_is_mean = false;  ///< of the nodes' models, so that this server is only the simulation's
    Servers servers = Servers::none;      ///< whose links the nodes may use
    bool network_decides_losses = false;  ///< and not only the times
    bool makes_up_for_absences = false;   ///< the other nodes make the updates that an absent one misses
    bool has_even_steps = true;           ///< the same options give the same number of steps for any seed
    int64_t shortest_round = 1;           ///< in steps
    int model_copies_per_rank = 0;        ///< beside those that the stages declare
    int model_copies_on_root = 0;         ///< likewise, for the servers
    int64_t updates_on_record = 0;        ///< for which each node keeps room, until its round arrives
    bool has_rounds_under_way = false;    ///< at every step, to which the server's state belongs
  };

  /// The protocol that these stages ask for. Both arguments must outlive it.
  static std::unique_ptr<const Protocol> of(const RunSpec& spec, const StrategySpec& strategy);
  virtual ~Protocol() = default;

  virtual Traits traits() const = 0;

  /// Throws InputError for options that have no meaning under this protocol.
  virtual void require_fit() const = 0;

  /// The step with which the run has trained on this many more examples, or has reached another limit.
  virtual double last_step(double examples) const = 0;

  /// The latest step of the learning rate's schedule that a node may have used by the end of `step`.
  virtual int64_t last_scheduled_step(int64_t step) const { return step; }

  /// About how many updates each node makes in the same time. It is empty if they all make as many.
  virtual std::vector<double> loads() const { return {}; }

  /// Whether the nodes of a branch can go on as they were, given that their stages can.
  virtual bool continues(const Trunk& trunk, bool has_same_data) const;

  /// Who is live from the run's first step on, as far as that follows from the steps.
  virtual Membership membership() const;

  virtual RunForecast forecast(const Stretch& stretch) const = 0;

  /// What a node sends, as a line of the opening summary.
  virtual std::string describe_messages() const = 0;

  /// What a reader of the run's metrics must know of the protocol.
  virtual std::map<std::string, std::string> attributes() const { return {}; }

 protected:
  Protocol(const RunSpec& spec, const StrategySpec& strategy) : spec_(&spec), strategy_(&strategy) {}

  const RunSpec* spec_;
  const StrategySpec* strategy_;
};

/// The pace of a run whose nodes talk only to a server. Its sizes include all that travels with the weights:
/// the model's buffers, and the stages' round messages.
Pace pace_of(const RunSpec& spec, const StrategySpec& strategy);

std::unique_ptr<const Protocol> make_lockstep_protocol(const RunSpec& spec, const StrategySpec& strategy);
std::unique_ptr<const Protocol> make_cohort_protocol(const RunSpec& spec, const StrategySpec& strategy);
std::unique_ptr<const Protocol> make_arrival_protocol(const RunSpec& spec, const StrategySpec& strategy);

}  // namespace skerry
