#include "skerry/outer.hpp"
#include "skerry/stage.hpp"

namespace skerry {
namespace {

// Decoupled DiLoCo (arXiv 2604.21428). For one fragment G, from each learner m that has trained on c tokens
// in s steps since it last received it:
//   d_m = G - x_m;  w_m = c^2 / s;  G = Nesterov(G, radial(d, w))
class Syncer final : public AsyncServer {
 public:
  explicit Syncer(Setup& setup) : outer_(setup, 0.4) {}

  bool receive(const Tensor& weights, const Arrival& arrival) override {
    outer_.apply(weights, arrival.values, arrival.step);
    return true;
  }

  double weight_of(const Contribution& part) const override {
    return part.weight * part.weight / static_cast<double>(part.updates);
  }

 private:
  OuterStep outer_;
};

const RegisterAsyncStrategy<Syncer> decoupled_diloco(
    "decoupled-diloco", {.every = 24, .protocol = ProtocolKind::quorum, .fragments = 24, .merge = "radial"},
    "DiLoCo in fragments, with nodes that never wait and a server that waits for a quorum");

}  // namespace
}  // namespace skerry
