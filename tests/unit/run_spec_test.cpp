// This program never starts MPI.

#include "plan/run_spec.hpp"

#include "base/files.hpp"
#include "helpers.hpp"

namespace skerry {
namespace {

class RunSpecTest : public testing::Test {
 protected:
  Config config(const std::string& more) const {
    write_atomically(scratch / "text.txt", std::string(300, 'a') + std::string(300, 'b'));
    return parse_ini(
        "data.train = text.txt\ndata.batch = 2\nmodel.layers = 1\nmodel.heads = 1\nmodel.width = 4\n"
        "model.context = 5\n" +
            more,
        scratch / "run.ini");
  }

  Scratch scratch;
};

TEST_F(RunSpecTest, FollowsFromTheOptionsAlone) {
  const RunSpec spec(config("run.tokens = 301\nstrategy.kind = diloco\ndiloco.every = 2"), 3);
  EXPECT_EQ(spec.nodes, 3);
  EXPECT_EQ(spec.steps, 11);  // 30 tokens per step
  EXPECT_EQ(spec.model.layout().size(), (2 + 5) * 4 + 12 * 4 * 4 + 13 * 4 + 2 * 4);
  EXPECT_THAT(spec.strategy.names(), ElementsAre("clip", "adamw", "diloco", "rejoin"));
  EXPECT_EQ(spec.strategy.master_state_bytes, 2 * 4 * spec.model.layout().size());
  EXPECT_EQ(spec.options().resolved().at("run.device"), "auto");
  EXPECT_EQ(spec.options().effects().at("network.latency"), "clock");
  EXPECT_THAT(spec.warnings, ElementsAre());
}

TEST_F(RunSpecTest, IsNotChangedEvenByAComponentThatKeptItsSection) {
  const RunSpec spec(config("run.steps = 4"), 2);
  const auto before = spec.options().resolved();
  const Section& section = spec.settings.run.section;
  section.resolve("steps", 99);
  section.respell("device", [](const std::string& /*text*/) { return "other"; });
  EXPECT_EQ(section.integer("late", 7, "read after the spec was made"), 7);

  StageContext context = spec.stage_context(spec.model.initial_state().params, at::kCPU);
  NodeState state(at::kCPU);
  for (const std::string& name : spec.settings.stage_names) make_stage(name, context, state);
  EXPECT_EQ(spec.options().resolved(), before);
  static_assert(!std::is_copy_assignable_v<RunSpec> && std::is_const_v<decltype(RunSpec::settings)>);
}

}  // namespace
}  // namespace skerry
