#include "skerry/codec.hpp"
#include "skerry/stage.hpp"

namespace skerry {
namespace {

// Federated averaging (McMahan et al. 2017), within islands that are drawn anew at each sync. A codec
// gets each node's change since the last sync.
class FedAvg final : public Stage {
 public:
  explicit FedAvg(Setup& setup)
      : period_(setup.options(), 1),
        island_size_(setup.options()
                         .integer_or("island-size", "all", "nodes that average together", Range::at_least(1))
                         .value_or(setup.nodes())),
        by_data_(setup.options().choice(
                     "weights", "equal", {"equal", "data"},
                     "how nodes count in the mean: equally, or by their number of examples") == "data"),
        examples_(setup.examples()),
        islands_(setup.series("islands", SeriesType::integer, "each node's island")),
        message_(setup, Compressor(setup)) {
    if (message_.is_change() && island_size_ < setup.nodes())
      setup.options().refuse(
          "island-size",
          "must be all with a codec, which needs weights that sender and receiver both have "
          "from the last sync");
    setup.access({.writes_params = true});
    setup.forecast({.at = period_, .billing = message_.billing(), .island_size = island_size_});
  }

  void step(Node& node) override {
    if (!period_.ends_at(node.step())) return;
    const Island island = draw_island(node, island_size_);
    node.record(islands_, static_cast<double>(island.number));
    Billing billing = message_.pack(node.params());
    if (by_data_) {
      double total = 0;
      for (const int member : island.group.members()) total += examples_[member];
      const double factor =
          examples_[node.id()] * island.group.size() / total / island.group.weight(node.id());
      node.params().mul_(factor);
      if (billing.origin.defined()) billing.origin = billing.origin * factor;
    }
    island.group.mean(node.params(), billing);
    message_.unpack(node.params());
  }

 private:
  Period period_;
  int64_t island_size_;
  bool by_data_;
  std::vector<double> examples_;
  Series islands_;
  WeightMessage message_;
};

const RegisterStage<FedAvg> fedavg_stage("fedavg",
                                         "averages the weights within islands that are redrawn each time");
const RegisterStrategy fedavg_strategy("fedavg", {"clip", "optimizer", "fedavg"},
                                       "local steps, then weight averaging in islands");

}  // namespace
}  // namespace skerry
