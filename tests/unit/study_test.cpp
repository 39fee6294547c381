#include "sweep/study.hpp"

#include <numeric>
#include <set>

#include "base/files.hpp"
#include "base/strings.hpp"
#include "helpers.hpp"

namespace skerry {
namespace {

class Study : public testing::Test {
 protected:
  std::vector<StudyRun> runs_of(const std::string& text, const Config& command_line = {}) const {
    write_atomically(folder / "base.ini", "[strategy]\nkind = diloco\n[run]\nsteps = 10\n[optim]\nlr = 1\n");
    write_atomically(folder / "study.ini", "[study]\nbase = base.ini\n" + text);
    return expand(StudyFile(folder / "study.ini", command_line, read_file));
  }

  std::vector<std::string> names_of(const std::string& text, const Config& command_line = {}) const {
    std::vector<std::string> names;
    for (const StudyRun& run : runs_of(text, command_line)) names.push_back(run.name);
    return names;
  }

  Scratch folder;
};

TEST_F(Study, RunsGoArmByArmWithTheLastAxisFastest) {
  EXPECT_THAT(
      names_of("[grid]\ndiloco.every = 5, 7\nrun.seed = 1, 2\n[arm a]\n[arm b]\ndiloco.every = 9\n"),
      ElementsAre("a,diloco.every=5,run.seed=1", "a,diloco.every=5,run.seed=2", "a,diloco.every=7,run.seed=1",
                  "a,diloco.every=7,run.seed=2", "b,run.seed=1", "b,run.seed=2"));
  EXPECT_THAT(names_of(""), ElementsAre("run"));
}

TEST_F(Study, AValueOfALongAxisHoldsOnlyItsOwnText) {
  std::vector<int> seeds(2000);
  std::iota(seeds.begin(), seeds.end(), 0);
  write_atomically(folder / "study.ini",
                   concat("[grid]\nrun.seed = ", join(seeds), " # ", join(seeds), "\n"));
  const StudyFile study(folder / "study.ini", {}, read_file);
  size_t bytes = 0;
  for (const Setting& value : study.arms.at(0).grid.at(0).values)
    bytes += value.text.capacity() + value.comment.capacity();
  EXPECT_LT(bytes, 100 * seeds.size());
}

TEST_F(Study, AStagesAxisDoesNotRepeatTheArmsWithoutIt) {
  EXPECT_THAT(names_of("[grid]\ndiloco.every = 5, 7\n[arm ddp]\nstrategy.kind = ddp\n[arm b]\n"),
              ElementsAre("ddp", "b,diloco.every=5", "b,diloco.every=7"));
  EXPECT_THAT(names_of("[grid]\nstrategy.kind = ddp, diloco\ndiloco.every = 5, 7\n"),
              ElementsAre("strategy.kind=ddp", "strategy.kind=diloco,diloco.every=5",
                          "strategy.kind=diloco,diloco.every=7"));
}

TEST_F(Study, OneRunAloneIsAsItIsAmongAll) {
  const std::vector<StudyRun> all = runs_of(
      "[grid]\nrun.seed = 1, 2\n[arm warm]\n[arm mixed]\ngrid.strategy.kind = ddp, diloco\ngrid.diloco.every "
      "= 5, 7\n"
      "[arm on]\nfrom = warm@5\n");
  ASSERT_EQ(all.size(), 10);
  const auto texts = [](const StudyRun& run) {
    std::vector<std::string> lines{run.name};
    for (const auto& [key, setting] : run.config) lines.push_back(concat(key, "=", setting.text));
    return lines;
  };
  for (size_t number = 0; number < all.size(); ++number) {
    const std::vector<StudyRun> few = expand(StudyFile(folder / "study.ini", {}, read_file), number);
    ASSERT_EQ(few.size(), all.size());
    EXPECT_EQ(texts(few[number]), texts(all[number]));
  }
}

TEST_F(Study, LaterSourcesOverrideEarlierOnes) {
  const auto rate = [&](const std::string& text, const Config& command_line = {}) {
    return runs_of(text, command_line).back().config.at("optim.lr").text;
  };
  EXPECT_EQ(rate(""), "1");
  EXPECT_EQ(rate("[optim]\nlr = 2\n"), "2");
  EXPECT_EQ(rate("[arm a]\noptim.lr = 3\n[optim]\nlr = 2\n"), "3");
  EXPECT_EQ(rate("[arm a]\noptim.lr = 3\n", {{"optim.lr", {"4"}}}), "4");
  EXPECT_EQ(rate("[arm a]\noptim.lr = 3\n", {{"grid.optim.lr", {"5, 6"}}}), "6");
  EXPECT_THAT(names_of("[grid]\nrun.seed = 1, 2\n", {{"run.seed", {"3"}}}), ElementsAre("run"));
}

TEST_F(Study, ValuesThatAreListsOrPathsMakeOneFolderEach) {
  EXPECT_THAT(names_of("[grid]\nnetwork.slowdown = 1,1 | 1,2\nnetwork.bandwidth = 1 Mbit/s\n"),
              ElementsAre("network.slowdown=1+1,network.bandwidth=1Mbit-s",
                          "network.slowdown=1+2,network.bandwidth=1Mbit-s"));
}

TEST_F(Study, OptionsOnOneLineVaryTogether) {
  const std::string grid = "[grid]\nmodel.width, model.layers = 32, 2 | 64, 2 | 64, 3\n";
  EXPECT_THAT(
      names_of(grid + "run.seed = 1, 2\n", {{"grid.run.seed", {"5"}}}),
      ElementsAre("model.width=32,model.layers=2,run.seed=5", "model.width=64,model.layers=2,run.seed=5",
                  "model.width=64,model.layers=3,run.seed=5"));
  EXPECT_EQ(text_in(runs_of(grid).at(2).config, "model.layers"), "3");
  EXPECT_THAT(names_of(grid, {{"model.layers", {"4"}}}), ElementsAre("model.width=32", "model.width=64"));
  EXPECT_THAT(names_of(grid, {{"grid.model.layers,model.width", {"1,8|"}}}),
              ElementsAre("model.width=8,model.layers=1"));
  EXPECT_THAT(names_of("[arm a]\ngrid.optim.lr, grid.run.steps = 1, 5 | 2, 6\n"),
              ElementsAre("a,optim.lr=1,run.steps=5", "a,optim.lr=2,run.steps=6"));
}

TEST_F(Study, AJointAxisKeepsOnlyTheOptionsThatARunHas) {
  EXPECT_THAT(
      names_of(
          "[grid]\ndiloco.every, optim.lr = 5, 1 | 7, 1 | 7, 2\n[arm a]\nstrategy.kind = ddp\n[arm b]\n"),
      ElementsAre("a,optim.lr=1", "a,optim.lr=2", "b,diloco.every=5,optim.lr=1",
                  "b,diloco.every=7,optim.lr=1", "b,diloco.every=7,optim.lr=2"));
}

TEST_F(Study, MistakesNameTheirRemedy) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"[grid]\nseeds = 1, 2\n", "write run.seed"},
      {"[run]\nseed = 1, 2\n", "put it under [grid]"},
      {"[grid]\nevery = 1, 2\n", "needs its section"},
      {"[grid]\ndiloco.evry = 1, 2\n", "diloco.every"},
      {"[grid]\nrun.seed = 1, 1\n", "lists 1 twice"},
      {"[grid]\nrun.seed =\n", "has no values"},
      {"[grid]\noptim.lr = 0,001\n", "use '.' for decimals"},
      {"[grid]\nfedavg.every = 1, 2\n", "no run has that stage"},
      {"[grid]\nrun.out = a, b\n", "cannot vary"},
      {"[grid]\ndata.train = a/b, a-b\n", "would share the folder"},
      {"[grid]\nmodel.width, model.layers = 32, 2, 64, 3\n", "and then a '|'"},
      {"[grid]\nmodel.width, model.layers = 32, 2 | 64,\n", "needs 2 values"},
      {"[grid]\nmodel.width, model.layers = 32, 2 | 32,2\n", "twice"},
      {"[grid]\nmodel.width, model.width = 32, 64\n", "has model.width twice"},
      {"[grid]\nmodel.width, layers = 32, 2\n", "needs its section"},
      {"[arm]\n", "needs a name"},
      {"[arm ../up]\n", "needs a name"},
      {"[arm a]\n[arm A]\n", "already an arm"},
      {"[arm a]\nlr = 1\n", "needs its section"},
      {"[arm a]\nrun.out = b\n", "cannot set run.out"},
      {"[arm a]\nbase = gone.ini\n", "does not exist"},
  };
  for (const auto& [text, remedy] : cases)
    EXPECT_THAT(refusal([&] { runs_of(text); }), HasSubstr(remedy)) << text;
}

TEST_F(Study, EveryPointOfARandomGridIsRunOnceInItsOwnFolder) {
  Dice dice(7);
  const std::vector<std::string> keys{"run.seed", "diloco.every", "eval.every", "data.batch"};
  for (int trial = 0; trial < 20; ++trial) {
    std::string text = "[grid]\n";
    size_t count = 1;
    for (const std::string& key : keys) {
      std::vector<std::string> values;
      for (int64_t i = dice.roll(1, 3); i > 0; --i)
        values.push_back(std::to_string(10 * i + dice.roll(0, 9)));
      count *= values.size();
      text += concat(key, " = ", join(values, dice.pick(std::vector{", ", ",", " | "})), "\n");
    }
    std::set<std::vector<std::string>> points;
    std::set<std::filesystem::path> folders;
    const std::vector<StudyRun> runs = runs_of(text);
    for (const StudyRun& run : runs) {
      std::vector<std::string> point;
      point.reserve(keys.size());
      for (const std::string& key : keys) point.push_back(run.config.at(key).text);
      points.insert(point);
      folders.insert(run.folder);
    }
    EXPECT_THAT((std::vector{runs.size(), points.size(), folders.size()}), testing::Each(count)) << text;
  }
}

TEST_F(Study, AMangledFileIsRefusedOrStaysInsideItsFolder) {
  Dice dice(8);
  for (int trial = 0; trial < 300; ++trial) {
    const std::string text =
        dice.mangle("[grid]\nrun.seed = 1, 2\n[arm a.b]\ngrid.data.train = ../x | y\n[arm c]\n");
    refusal([&] {
      for (const StudyRun& run : runs_of(text))
        EXPECT_EQ(run.folder.lexically_normal().parent_path(), "runs/study") << text;
    });
  }
}

}  // namespace
}  // namespace skerry
