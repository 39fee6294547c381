// Stages that misbehave, or that use the corners of the interface.

#include <chrono>
#include <cmath>
#include <thread>

#include "skerry/plugin.hpp"

namespace skerry {
namespace {

// Node 1 goes wrong at step 3, in the way that fault.kind says.
class Fault final : public Stage {
 public:
  explicit Fault(Setup& setup)
      : kind_(setup.options().choice(
            "kind", "throw",
            {"throw", "master-throws", "size", "operation", "members", "skip", "extra", "nan", "hang"},
            "the fault")) {}

  void step(Node& node) override {
    const bool now = node.step() == 3 && node.id() == 1;
    const Tensor values = at::ones({now && kind_ == "size" ? 7 : 5}, node.params().options());
    if (now && kind_ == "throw") throw std::runtime_error("planned failure");
    if (now && kind_ == "nan") node.params().fill_(NAN);
    if (now && kind_ == "hang") std::this_thread::sleep_for(std::chrono::minutes(10));

    if (kind_ == "master-throws") {
      node.world().mean_via_master(values);
    } else if (now && kind_ == "operation") {
      node.world().sum(values);
    } else if (now && kind_ == "members") {
      node.group({0, 1}).mean(values);
    } else if (kind_ == "extra" ? now : !(now && kind_ == "skip")) {
      node.world().mean(values);
    }
  }

  void on_master(const Tensor& /*mean*/, int64_t step) override {
    if (step == 3) throw std::runtime_error("planned failure");
  }

 private:
  std::string kind_;
};

// Keeps a count that it has not declared, so a resumed run differs.
class Forgetful final : public Stage {
 public:
  explicit Forgetful(Setup& /*setup*/) {}
  void step(Node& node) override { node.params().mul_(1 - 1e-3 * ++count_); }

 private:
  int count_ = 0;
};

// Only the last two nodes ever communicate, and they go through a master that another rank may hold.
class Aside final : public Stage {
 public:
  explicit Aside(Setup& setup)
      : nodes_(setup.nodes()),
        calls_(setup.state("calls", Scope::master, at::zeros({}))),
        seen_(setup.series("seen", SeriesType::integer, "the master's count of calls")) {}

  void step(Node& node) override {
    if (node.id() < nodes_ - 2) return;
    const Group pair = node.group({nodes_ - 1, nodes_ - 2});
    const Tensor count = at::zeros({1}, node.params().options());
    pair.mean_via_master(count);
    node.record(seen_, count.item<double>());
    pair.broadcast(node.params().narrow(0, 0, 8), nodes_ - 1);
    node.params().copy_(pair.gather(node.params()).mean(0));
  }

  void on_master(const Tensor& mean, int64_t /*step*/) override { mean.copy_(calls_.add_(1)); }

 private:
  int nodes_;
  Tensor calls_;
  Series seen_;
};

// Node k reports to a server by itself at every (k + 1)-th step.
class Visits final : public Stage {
 public:
  explicit Visits(Setup& setup) { setup.serve<Host>(); }

  void step(Node& node) override {
    if (node.step() % (node.id() + 1) == 0)
      node.group({node.id()}).mean_via_master(at::zeros({1}), {.bytes = 1000 * (node.id() + 1)});
  }

 private:
  struct Host final : Server {
    explicit Host(Setup& setup)
        : fails_at(setup.options().integer("fails-at", 0, "the step at which the server throws")),
          bytes(setup.state("bytes", Scope::local, at::zeros({}))),
          total(setup.series("bytes", SeriesType::integer, "all bytes so far")),
          staleness(setup.series("staleness", SeriesType::integer, "of node 2")) {}

    void receive(const Message& message) override {
      if (message.step == fails_at) throw std::runtime_error("planned failure");
      const Sender& sender = message.senders.at(0);
      message.record(total, bytes.add_(sender.bytes).item<double>());
      if (sender.node == 2) message.record(staleness, static_cast<double>(sender.staleness));
    }

    int64_t fails_at;
    Tensor bytes;
    Series total;
    Series staleness;
  };
};

// Measures the nodes' mean weight, and says that this costs nothing.
class Peek final : public Stage {
 public:
  explicit Peek(Setup& /*setup*/) {}
  void step(Node& node) override { node.world().mean(node.params().mean(), {.bytes = 0}); }
};

// Two blocks of one weight each, which start at 1 and always have the gradient 2.
class TwoScalars final : public Model {
 public:
  explicit TwoScalars(ModelSetup& setup)
      : first_(setup.weight("first", {1}, constant_init(1), 0)),
        second_(setup.weight("second", {1}, constant_init(1), 1)) {}

  Tensor loss(Pass& pass, const Batch& /*batch*/) const override {
    return 2 * (pass[first_] + pass[second_]);
  }

 private:
  Weight first_;
  Weight second_;
};

// Even and odd numbers, given by their lowest bit.
class Parity final : public DataSource {
 public:
  explicit Parity(const Section& options) : count_(options.integer("count", 10, "examples")) {}

  Data open(const DataRequest& /*request*/) const override {
    const auto numbers = std::make_shared<Numbers>(count_);
    return {.train = {numbers}, .val = numbers, .shape = {.input = {1}, .classes = 2}};
  }

 private:
  struct Numbers final : Dataset {
    explicit Numbers(int64_t all) : count(all) {}
    int64_t size() const override { return count; }
    Batch load(std::span<const int64_t> examples, const Key& /*key*/) const override {
      const Tensor bits = at::tensor(at::IntArrayRef(examples.data(), examples.size())) % 2;
      return {bits.unsqueeze(1) - 0.5, bits};
    }

    int64_t count;
  };

  int64_t count_;
};

const RegisterDataSource<Parity> parity("parity", "is made up on the spot");
const RegisterModel<TwoScalars> two_scalars("two-scalars", "has a constant gradient");
const RegisterStage<Fault> fault("fault", "goes wrong at step 3");
const RegisterStage<Forgetful> forgetful("forgetful", "keeps undeclared state");
const RegisterStage<Visits> visits("visits", "talks to a server alone");
const RegisterStage<Peek> peek("peek", "only measures");
const RegisterStage<Aside> aside("aside", "syncs the last two nodes");

}  // namespace
}  // namespace skerry
