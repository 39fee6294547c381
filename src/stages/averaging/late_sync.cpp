#include "skerry/codec.hpp"
#include "skerry/stage.hpp"

namespace skerry {
namespace {

int64_t read_late_step(const Setup& setup) {
  const auto given = setup.options().integer_or(
      "at", "auto", "the update after which weights are averaged; auto is the first in the run's last fifth",
      Range::between(1, 1e15));
  return given ? *given : setup.options().resolve("at", setup.steps() * 4 / 5 + 1);
}

class LateSync final : public Stage {
 public:
  explicit LateSync(Setup& setup) : at_(read_late_step(setup)), message_(setup) {
    setup.access({.writes_params = true});
    setup.forecast({.at = Period::once(at_)});
  }

  void step(Node& node) override {
    if (node.step() == at_) node.world().mean(node.params(), message_.pack(node.params()));
  }

 private:
  int64_t at_;
  WeightMessage message_;
};

const RegisterStage<LateSync> late_sync_stage("late-sync", "averages the weights once");
const RegisterStrategy late_sync_strategy("late-sync", {"clip", "optimizer", "late-sync"},
                                          "nodes train alone, with one average late in the run");

}  // namespace
}  // namespace skerry
