#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "skerry/async_server.hpp"
#include "skerry/error.hpp"
#include "skerry/layout.hpp"
#include "skerry/node.hpp"
#include "skerry/period.hpp"
#include "skerry/section.hpp"
#include "skerry/server.hpp"
#include "skerry/tensor.hpp"

namespace skerry {

class Optimizer;

/// Who holds a piece of state.
enum class Scope : uint8_t {
  local,       ///< each node has its own, and keeps it through an absence
  replicated,  ///< each node has a copy, which a rejoining node fetches with the weights
  master,      ///< there is one, which only a Server or Stage::on_master() may use
  client,      ///< each client has its own, which lasts across its rounds; with no clients, it is local
};

enum class SeriesType : uint8_t { real, integer };

/// The factor on a rate at a step, from 1.
using Schedule = std::function<double(int64_t step)>;

/// A sync that a stage will make.
struct Forecast {
  Period at{};
  Billing billing{};                     ///< the bytes default to those of the weights
  std::optional<int64_t> island_size{};  ///< all nodes by default
  bool via_master = false;
  int64_t last_step = std::numeric_limits<int64_t>::max();  ///< after which it is no longer made
  std::function<int64_t(int64_t step)> bytes_at{};          ///< where the size changes from sync to sync
  bool is_proportional = true;  ///< its size to that of the model, as plan.parameters assumes in a run

  std::vector<int> groups{};    ///< a label for each node, if those with equal labels sync among themselves
  bool leaves_weights = false;  ///< it carries other state, so it does not end a round

  /// With `groups`: the first live node of each syncs with the others' first, and then broadcasts all
  /// weights' worth of float32 to its own group. Nothing is sent while only one group has live nodes.
  bool is_between_groups = false;

  /// For a Group::exchange(): whom each of the live nodes sends to.
  std::function<Targets(int64_t step, const std::vector<int>& live)> targets{};

  /// The names of the weights that it carries, unless it carries all. A pipeline sends it from the stages
  /// that hold those.
  std::vector<std::string> weights{};

  bool comes_at(int64_t step) const { return step <= last_step && at.ends_at(step); }
};

/// What a stage's step() reads and writes. Every stage may read the weights.
struct Access {
  bool reads_grads = false;
  bool writes_grads = false;
  bool writes_params = false;
  bool syncs = true;  ///< false promises that it makes no collective call
  bool follows_scaling =
      false;  ///< if it updates the weights as an optimizer does: it applies each Slot's Scaling
};

/// The bytes that a stage's step() takes for a while, beyond its state.
struct ScratchBytes {
  int64_t working = 0;   ///< the most at one time. A rank's nodes take turns, so this counts once per rank
  int64_t held = 0;      ///< by each node while it waits in a collective call
  int64_t gathered = 0;  ///< on each rank for each member of a gather, with what is made of its message
};

/// What a stage makes of the "auto" defaults under [clients].
struct RoundDefaults {
  bool counts_clients_equally = false;  ///< in the server's mean, and not by their examples
  bool keeps_partial_work = false;      ///< of a client that would miss the deadline
};

/// What the constructor of a stage or an optimizer works with.
///
/// Constructors are also rehearsed, to list options and to estimate memory before any is taken. Tensors
/// then have shapes but no values, so a constructor declares things and leaves computing to the first step.
class Setup {
 public:
  virtual ~Setup() = default;

  /// The section named after the stage; for an optimizer, that of whoever runs it.
  virtual const Section& options() const = 0;

  virtual const Layout& layout() const = 0;
  /// How many training examples each node has. Where all draw on one set, that is its batch's share of it.
  virtual const std::vector<double>& examples() const = 0;

  int nodes() const { return static_cast<int>(examples().size()); }

  /// How many clients there are, of which the nodes take one each in a round. With no clients, the nodes.
  virtual int clients() const = 0;

  /// The number of each node's region in network.regions, or of each client's if clients are sampled. Once a
  /// stage has asked for these, the regions are part of what the run is, and retiming cannot change them.
  virtual std::vector<int> regions() const = 0;

  /// Whether failures.corrupt has any node change what it sends. See Billing::origin.
  virtual bool has_corrupt_nodes() const = 0;

  /// For the server that holds the model: the protocol under which it runs.
  virtual ProtocolKind protocol() const = 0;

  /// The run's length. A run with a stage that asks for it cannot be made longer afterwards.
  virtual int64_t steps() const = 0;

  /// The same, for a stage whose earlier steps would not change with it.
  virtual int64_t steps_for_now() const = 0;

  /// The step after which the stage's state had its initial values: 0, unless a branch has started it afresh.
  virtual int64_t state_start() const = 0;

  /// What [outer-schedule] says.
  virtual Schedule outer_schedule() = 0;

  /// The flat weights that every node starts from.
  virtual Tensor initial_params() const = 0;

  /// Randomness that is the same on all nodes and in all steps.
  virtual Key key(std::string_view purpose) const = 0;

  /// Declares a tensor that lasts from step to step, as a copy of `initial` on the node's device.
  /// Checkpoints save and restore it. Change it in place, and keep no other state. A stage and its server
  /// may declare each name only once between them.
  virtual Tensor state(const std::string& name, Scope scope, const Tensor& initial) = 0;

  /// The same, for float32 zeros with one entry for each weight.
  Tensor state(const std::string& name, Scope scope = Scope::local) {
    return state(name, scope, at::zeros({}).expand({layout().size()}));
  }

  /// The tensors of the node's inner optimizer, by the names that it gave to state(), such as Adam's
  /// "exp_avg". A stage may change them in place. It must stand after the optimizer in the list of stages.
  virtual std::map<std::string, Tensor> optimizer_state() const = 0;

  /// Has a rejoining node fetch that state with the weights. A stage that averages some of it needs this,
  /// since a node that has missed steps would otherwise correct the others' moments with its own count.
  virtual void replicate_optimizer_state() = 0;

  /// Declares the dataset <stage>/<name>. It gets a row for each step in which a node records something.
  virtual Series series(const std::string& name, SeriesType type, const std::string& description) = 0;

  /// The same for a series of `entries` real numbers per node and step.
  virtual Series vector_series(const std::string& name, int64_t entries, const std::string& description) = 0;

  /// Has each evaluation also score the flat weights that `weights` gives, as eval/master_loss. `scope` is
  /// that of the state which it reads.
  virtual void master(Scope scope, const std::function<Tensor()>& weights) = 0;

  /// Names options of this section whose change would make the stage's state mean something else, so that a
  /// branch starts it afresh.
  virtual void state_depends_on(const std::vector<std::string>& names) = 0;

  /// Lets --dry-run show the sync's bytes and time, and tells the engine at which steps to measure the nodes
  /// before it. A stage that announces one sync should announce all. A real run bills what is really sent.
  virtual void forecast(const Forecast& sync) = 0;

  /// Lets Skerry refuse a list of stages that cannot mean what it says, such as one that clips after the
  /// optimizer. A stage that does not call this is taken to read and write everything.
  virtual void access(const Access& access) = 0;

  /// Lets the memory estimate count the stage's temporary tensors. Room to work on two copies of the weights
  /// is counted anyway. If a stage calls this several times, the largest of each kind counts.
  virtual void scratch(const ScratchBytes& scratch) = 0;

  /// For a Compressor: says that the stage compresses what it sends.
  virtual void uses_codec() = 0;

  /// Says that all nodes leave this stage with the same gradients, which makes the state of the stages
  /// after it replicated. With a label for each node, that holds only among those with equal labels, and a
  /// rejoining node fetches from one of its own group if it can.
  virtual void replicate_gradients(const std::vector<int>& groups = {}) = 0;

  /// The labels that an earlier stage has given there, if any.
  virtual std::vector<int> gradient_groups() const = 0;

  /// Tells the user, once and before training, of settings that are allowed but probably not meant.
  virtual void warn(const std::string& message) = 0;

  /// The optimizer that this section's `optimizer` option names, with its options in this section and its
  /// state in `scope`. `defaults` replaces the defaults of those options. There is no weight decay by
  /// default. If the user names another optimizer than the stage's default, this section's `lr` gets a
  /// default that suits that one.
  virtual std::unique_ptr<Optimizer> optimizer(Scope scope, const Section::Defaults& defaults) = 0;

  /// For a helper that works on some of the weights: the names of its state and series start with `name`,
  /// and its weights and initial_params() are those of `layout`, which must outlive the result.
  virtual std::unique_ptr<Setup> part(const std::string& name, const Layout& layout,
                                      const Section::Defaults& defaults = {}) = 0;

  /// A tensor that always holds the weights from which this node started its round. Only read it. With no
  /// server, a round lasts from one sync of the weights to the next.
  virtual Tensor round_start(const RoundDefaults& defaults = {}) = 0;

  /// A tensor of the weights' size that goes to the stage's Server at the end of each
  /// round, and comes back. A round starts with the server's last reply in it, or
  /// with zeros. The server receives the plain mean of what the senders have left in it.
  virtual Tensor round_message() = 0;

  /// One T, made from `arguments`, for all the nodes of this rank, so that they do their common work once.
  /// Checkpoints do not save it, so it may only keep what it can compute again.
  template <class T, class... Arguments>
  std::shared_ptr<T> shared(const std::string& name, const Arguments&... arguments) {
    return std::static_pointer_cast<T>(find_shared(name, [&] { return std::make_shared<T>(arguments...); }));
  }

  /// Gives the stage a server: one T for the whole run, made from a Setup of its own and from `arguments`.
  template <class T, class... Arguments>
  void serve(const Arguments&... arguments) {
    add_server([&](Setup& own) { return std::make_unique<T>(own, arguments...); });
  }

  /// Gives the run a server that holds the model, with the rule T, which is made likewise. Skerry then runs
  /// the rounds, and sends and bills their messages. This reads the options `protocol`, `every` and `codec`,
  /// and those that the protocol adds. Except in lockstep, no stage can then make a collective call.
  template <class T, class... Arguments>
  void serve_rounds(const AsyncRounds& rounds, const Arguments&... arguments) {
    add_model_server(rounds, [&](Setup& own) { return std::make_unique<T>(own, arguments...); });
  }

  /// The same, for a stage that also needs round_start(), which this returns.
  template <class T, class... Arguments>
  Tensor serve_async(const AsyncRounds& rounds, const Arguments&... arguments) {
    serve_rounds<T>(rounds, arguments...);
    return round_start();
  }

  /// After one of those two: puts a T in each region, between its nodes and that server. It sends its change
  /// on at arrival number `every` since its last merge. This reads the option `count-at`.
  template <class T, class... Arguments>
  void serve_regions(int64_t every, const Arguments&... arguments) {
    add_regional_servers(every, [&](Setup& own) { return std::make_unique<T>(own, arguments...); });
  }

  using AsyncServerFactory = std::function<std::unique_ptr<AsyncServer>(Setup&)>;

 private:
  virtual void add_model_server(const AsyncRounds& rounds, const AsyncServerFactory& make) = 0;
  virtual void add_regional_servers(int64_t every, const AsyncServerFactory& make) = 0;
  virtual void add_server(const std::function<std::unique_ptr<Server>(Setup&)>& make) = 0;
  virtual std::shared_ptr<void> find_shared(const std::string& name,
                                            const std::function<std::shared_ptr<void>()>& make) = 0;
};

}  // namespace skerry
