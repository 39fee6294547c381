#include "planner/planner.hpp"

#include <algorithm>
#include <cmath>

#include "base/files.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "planner/arrangements.hpp"
#include "planner/caveats.hpp"
#include "planner/plan_table.hpp"
#include "planner/stand_ins.hpp"

namespace skerry {
namespace {

// The budget at which training is compute-optimal (Hoffmann et al. 2022, arXiv 2203.15556).
constexpr double usual_tokens_per_weight = 20;

bool is_set(const Config& config, const std::string& key) {
  return config.contains(key) && !config.at(key).text.empty() && config.at(key).text != "none" &&
         config.at(key).text != "auto";
}

// A list with an item per node tells the node count too, and otherwise each region of a matrix has a node.
int usual_nodes(const Config& config) {
  size_t nodes = 1;
  for (const char* key : {"network.flops", "network.gpu", "network.gpus", "network.slowdown",
                          "network.regions", "data.batch"}) {
    if (config.contains(key) && !config.contains("clients.count"))
      nodes = std::max(nodes, split(config.at(key).text, ',').size());
  }
  if (const auto stages = static_cast<size_t>(parse_integer(text_in(config, "pipeline.stages")).value_or(1));
      stages > 1) {
    const size_t places = split(text_in(config, "pipeline.regions"), ',').size();
    if (places > stages || (places == stages && nodes % stages == 0))
      nodes = std::max(places, nodes) / stages;
    return static_cast<int>(std::max<size_t>(nodes, 1));
  }
  if (nodes == 1 && !is_set(config, "run.nodes") && is_set(config, "network.matrix")) {
    Options options(config);
    nodes = NetworkSettings(options).table.names.size();
  }
  if (nodes == 1 && !is_set(config, "run.nodes"))
    throw InputError("a plan needs the number of nodes; give it as --run.nodes 3");
  return static_cast<int>(nodes);
}

std::string describe_setting(const RunSpec& spec, bool names_stages = true) {
  std::vector<std::string> parts;
  for (const std::string& stage : spec.settings.stage_names) {
    for (const char* name : {"every", "epochs", "at", "start", "rank", "fraction", "top-k", "island-size",
                             "codec", "merge", "graph", "overlap", "late", "dynamic"}) {
      const Option* option = spec.options().find(concat(stage, ".", name));
      if (option == nullptr || option->value == "none" || option->value == "false" ||
          option->value == "all" || option->value == "mean")
        continue;
      parts.push_back(option->value == "true" ? name : concat(name, " ", option->value));
    }
  }
  if (const Pipeline* pipeline = spec.network.pipeline()) {
    if (names_stages) parts.push_back(counted(pipeline->stages(), "stage"));
    if (spec.codes_messages()) parts.push_back(spec.options().find("pipeline.codec")->value + " activations");
  }
  return join(parts);
}

// The least bandwidth of the slowest link that gives the utilisation, with all other links in proportion.
double needed_bits_per_s(const RunSpec& spec, int64_t first_step, double utilisation) {
  const auto is_enough = [&](double log_factor) {
    const Network network = spec.network.sped_up(std::exp2(log_factor));
    try {
      return spec.protocol->forecast({network, first_step, spec.steps, /*effort=*/40'000}).utilisation() >=
             utilisation;
    } catch (const InputError&) {
      return false;  // it takes longer than the clock can count
    }
  };
  double low = -std::log2(spec.network.slowest_bits_per_s());
  double high = low + 60;
  if (!is_enough(high)) return INFINITY;
  if (is_enough(low)) return 0;
  while (high - low > 1e-4) (is_enough((low + high) / 2) ? high : low) = (low + high) / 2;
  return spec.network.slowest_bits_per_s() * std::exp2(high);
}

std::string describe_size(const RunSpec& spec) {
  return concat("  model     ", format_count(spec.model.layout().size()), " weights");
}

std::string describe_length(const RunSpec& spec) {
  return concat("  length    ", counted(spec.steps, "step"), " of ", format_count(spec.tokens_per_step()),
                " tokens on ", counted(spec.nodes, "node"));
}

std::string describe_network(const RunSpec& spec) { return "  network   " + spec.network.describe(); }

bool needs_pipeline(const RunSpec& spec) {
  return spec.options().given("pipeline.stages") == nullptr && !spec.traits.has_server && !spec.branch &&
         spec.chain.blocks() > 1 && least_memory_bytes(spec) > spec.network.least_memory_bytes();
}

std::string describe_fit(const RunSpec& uncut, bool has_enough_machines) {
  const std::optional<int> fewest = fewest_stages(uncut);
  if (!fewest) return " fits in no pipeline.";
  return concat(
      " fits in a pipeline of ", *fewest, " stages or more",
      has_enough_machines ? "" : concat(", which needs more than ", counted(uncut.nodes, "machine")), ".");
}

void set_memory(const RunSpec& spec, PlanRow& row) {
  const Pipeline* pipeline = spec.network.pipeline();
  if (pipeline != nullptr) row.stage_bytes = stage_memory_bytes(spec, *pipeline);
  const std::vector<double> needs =
      pipeline != nullptr ? row.stage_bytes : std::vector{least_memory_bytes(spec)};
  row.memory_bytes = std::ranges::max(needs);
  if (spec.settings.network.gpus.empty()) return;
  row.fits = true;
  for (int stage = 0; stage < std::ssize(needs); ++stage) {
    if (needs[stage] > spec.network.least_memory_bytes(stage)) row.fits = false;
  }
}

LadderQuestion question_of(const RunSpec& spec, const PlanRow& row, const std::string& name) {
  LadderQuestion question{row.setting.empty() ? row.strategy : concat(row.strategy, " (", row.setting, ")"),
                          name,
                          row.parameters,
                          row.forecast.tokens,
                          {}};
  for (const Option& option : spec.options().declared()) {
    if (option.effect != Effect::training || option.value.empty()) continue;
    question.options[option.key] = option.value;
    if (spec.options().given(option.key) != nullptr && !option.is_at_default())
      question.changed.push_back(option.key);
  }
  return question;
}

class Planner {
 public:
  /// `trunk` is the number of an earlier row, which this one branches from at `step`, or else at its end.
  void add(const Config& given, const std::string& name, std::optional<size_t> trunk = {},
           std::optional<int64_t> step = {}) {
    const fs::path ladder = ladder_path(given);
    if (!specs_.empty() && ladder != ladder_)
      throw InputError("all rows of a plan need the same plan.ladder; set it once, for the whole study");
    ladder_ = ladder;
    Plannable plannable(given);
    auto spec = spec_of(plannable);
    std::vector<IdleOption> idle = spec->idle;
    // The plan uses its own options, and turns evaluations off by itself.
    const bool awaits_cut = !trunk && needs_pipeline(*spec);
    std::erase_if(idle, [&](const IdleOption& option) {
      return (awaits_cut && option.key.starts_with("pipeline.") && option.key != "pipeline.regions") ||
             option.key == "plan.utilisation" || option.key == "plan.rows" || option.key == "plan.ladder" ||
             option.key.starts_with("eval.");
    });
    require_effect(idle);
    const int64_t first_step = trunk ? step.value_or(specs_.at(*trunk)->steps) : spec->first_step;
    if (first_step >= spec->steps)
      throw InputError(name, " would end by step ", first_step, ", where it branches; raise its length");
    const RunForecast before = trunk ? forecast_until(*trunk, first_step) : RunForecast();
    const auto options = spec->options().resolved();
    PlanRow row{
        options.contains("strategy.kind") ? options.at("strategy.kind") : options.at("strategy.stages"),
        name.empty() ? describe_setting(*spec) : name,
        spec->nodes,
        spec->model.layout().size(),
        spec->steps,
        before,
        spec->network.stack().name,
        0,
        spec->network.has_prices(),
        0};
    set_memory(*spec, row);
    if (awaits_cut) uncut_.push_back({rows_.size(), given, name});
    row.forecast += spec->protocol->forecast({spec->network, first_step, spec->steps});
    Start start{first_step, before, ideal_spec(plannable.config, *spec),
                trunk ? ideal_seconds_until(*trunk, first_step) : 0};
    row.ideal_seconds =
        start.ideal_s +
        (start.ideal
             ? start.ideal->protocol->forecast({start.ideal->network, first_step, start.ideal->steps}).seconds
             : row.forecast.seconds - before.seconds);
    if (const auto wanted = spec->settings.plan.utilisation)
      row.needed_bits_per_s = needed_bits_per_s(*spec, first_step, *wanted);
    for (const std::string& text : notes_on(*spec, row)) note(text);
    for (const std::string& warning : spec->warnings) note(concat("Warning: ", warning, "."));
    shared_.add(plannable.config, idle);
    row.has_ladder = !ladder_.empty();
    questions_.push_back(question_of(*spec, row, name));
    rows_.push_back(std::move(row));
    starts_.push_back(std::move(start));
    specs_.push_back(std::move(spec));
  }

  bool is_empty() const { return rows_.empty(); }

  /// For each row whose model fits on no node, adds the ways to cut it over those nodes, or only the fastest.
  void add_pipelines(bool adds_all) {
    for (const auto& [row, config, name] : std::exchange(uncut_, {})) {
      const RunSpec& uncut = *specs_[row];
      std::vector<SiteArrangement> ways = arrangements_of(config, uncut);
      if (adds_all || ways.empty()) note(rows_[row].strategy + describe_fit(uncut, !ways.empty()));
      // One replica has nothing to sync, so it is the same run under every strategy.
      if (!adds_all && name.empty() && rows_[row].strategy != "ddp")
        std::erase_if(ways,
                      [](const SiteArrangement& way) { return way.config.at("run.nodes").text == "1"; });
      try {
        if (!adds_all && !ways.empty()) ways = {fastest_of(ways)};
        for (const SiteArrangement& way : ways) add_arranged(way, name);
      } catch (const InputError& error) {
        note(concat("There is no pipeline for ", rows_[row].strategy, ": ", error.what(), "."));
      }
      if (ways.empty()) continue;
      note(concat(
          "A row such as 2 x 4 stages forms 2 replicas from the nodes' machines. Those of a region hold one "
          "replica's stages together, or one stage's replicas.",
          adds_all ? ""
                   : " Each strategy has its fastest way, and strategy.kind lists all the ways for one."));
    }
  }

  /// Gives each row the loss that plan.ladder predicts for it, if any.
  void predict_losses() {
    if (ladder_.empty()) return;
    const LadderAnswer answer = ask_ladder(ladder_, questions_);
    for (const std::string& text : answer.notes) note(text);
    for (size_t row = 0; row < rows_.size(); ++row) {
      rows_[row].predicted = answer.losses.at(row);
      if (rows_[row].predicted && specs_[row]->settings.failures.any())
        note("Failures count in the times, but in the losses only as far as the ladder's runs had them.");
    }
  }

  /// Adds a row for each of the ladder's methods that has other settings than the rows so far.
  void add_ladders_methods(const Config& config) {
    if (ladder_.empty()) return;
    for (const auto& [name, options] : ask_ladder(ladder_, questions_).unplanned) {
      Config own = config;
      for (auto& [key, setting] : own) setting.is_shared = true;
      overlay(own, options);
      try {
        add(own, name);
      } catch (const InputError& error) {
        note(concat("There is no row for one of the ladder's methods: ", error.what(), "."));
      }
    }
  }

  /// Takes out the rows whose nodes do not train one model, unless they are asked for or no others are there.
  void leave_out_separate_models() {
    std::vector<PlanRow> kept;
    std::vector<std::string> others;
    for (size_t row = 0; row < rows_.size(); ++row) {
      if (specs_[row]->settings.plan.shows_all || rows_[row].predicted || trains_one_model(*specs_[row])) {
        kept.push_back(rows_[row]);
      } else {
        if (std::ranges::count(others, rows_[row].strategy) == 0) others.push_back(rows_[row].strategy);
      }
    }
    if (kept.empty() || others.empty()) return;
    rows_ = std::move(kept);
    note(
        concat("These do not keep their nodes on one model in a run of this length, so only --plan.rows all "
               "lists them: ",
               join(others), "."));
  }

  void note(const std::string& text) {
    if (std::ranges::find(notes_, text) == notes_.end()) notes_.push_back(text);
  }

  void report(const fs::path& csv, Log& log) {
    shared_.require_effect();
    if (const std::string notice = shared_.notice(); !notice.empty()) log.warn(notice);
    if (std::ranges::any_of(rows_, [](const PlanRow& row) { return !row.needed_bits_per_s; })) {
      for (PlanRow& row : rows_) row.needed_bits_per_s.reset();
    }
    if (!csv.empty()) write_atomically(csv, plan_as_csv(rows_));
    std::string heading;
    for (const auto describe : {describe_size, describe_length, describe_network}) {
      const auto is_like_first = [&](const auto& spec) {
        return describe(*spec) == describe(*specs_.front());
      };
      if (std::ranges::all_of(specs_, is_like_first)) heading += describe(*specs_.front()) + "\n";
    }
    if (!heading.empty()) log.line(heading);
    log.line(format_plan(rows_));
    log.line(ladder_.empty() ? "\nThis predicts time, not loss: on equal tokens, a strategy that sends less "
                               "may end with a worse "
                               "model. With plan.ladder, it predicts that too."
                             : "");
    for (const std::string& text : notes_) log.line(text);
  }

 private:
  // Where a row starts, which is after its trunk if it has one.
  struct Start {
    int64_t step;
    RunForecast before;
    std::unique_ptr<RunSpec> ideal;  // the row's run on the ideal stack
    double ideal_s;                  // the trunk's time there
  };

  // A row that asks for no pipeline, and whose model does not fit.
  struct Uncut {
    size_t row;
    Config config;
    std::string name;
  };

  void add_arranged(const SiteArrangement& way, const std::string& name) {
    add(way.config, name);
    const std::string setting =
        name.empty() ? describe_setting(*specs_.back(), /*names_stages=*/false) : name;
    rows_.back().is_arranged = true;
    rows_.back().setting = setting.empty() ? way.name : concat(setting, ", ", way.name);
  }

  SiteArrangement fastest_of(const std::vector<SiteArrangement>& ways) {
    std::vector<double> seconds;
    for (const SiteArrangement& way : ways) {
      Plannable plannable(way.config);
      const auto spec = spec_of(plannable);
      seconds.push_back(
          spec->protocol->forecast({spec->network, spec->first_step, spec->steps, /*effort=*/40'000})
              .seconds);
    }
    return ways[std::ranges::min_element(seconds) - seconds.begin()];
  }

  std::unique_ptr<RunSpec> spec_of(Plannable& plannable) {
    Config& config = plannable.config;
    for (const std::string& assumption : plannable.assumptions) note(assumption);
    config["eval.examples"] = {"0"};
    for (const char* key : {"run.stop-at-loss", "run.stop-at-time"}) {
      if (is_set(config, key) && config.at(key).text != "0") note(concat("The plan leaves ", key, " out."));
      config.erase(key);
    }
    const int nodes = usual_nodes(config);
    if (!is_set(config, "run.steps") && !is_set(config, "run.tokens") && !is_set(config, "run.epochs") &&
        !is_set(config, "run.rounds") && !is_set(config, "run.tokens-per-weight")) {
      const auto of_ladder = ladder_.empty() ? std::nullopt : ask_ladder(ladder_, {}).tokens_per_weight;
      const std::string ratio = format_real(of_ladder.value_or(usual_tokens_per_weight));
      config["run.tokens-per-weight"] = {ratio};
      note(concat("The budget is taken to be ", ratio, " tokens per weight",
                  of_ladder ? ", as in the ladder" : "", "; run.tokens sets it."));
    }
    return std::make_unique<RunSpec>(config, nodes);
  }

  RunForecast forecast_until(size_t row, int64_t step) const {
    const RunSpec& spec = *specs_[row];
    RunForecast forecast = starts_[row].before;
    return forecast += spec.protocol->forecast({spec.network, starts_[row].step, step});
  }

  // The same collective with no software. Null if that is the run itself.
  static std::unique_ptr<RunSpec> ideal_spec(Config config, const RunSpec& spec) {
    if (spec.network.stack().is_ideal()) return nullptr;
    config["network.stack"].text = "ideal";
    config["network.collective"].text =
        algorithm_names().at(static_cast<size_t>(spec.network.stack().algorithm));
    return std::make_unique<RunSpec>(config, spec.nodes);
  }

  double ideal_seconds_until(size_t row, int64_t step) const {
    const Start& start = starts_[row];
    const RunSpec& spec = start.ideal ? *start.ideal : *specs_[row];
    return start.ideal_s + spec.protocol->forecast({spec.network, start.step, step}).seconds;
  }

  std::vector<std::unique_ptr<RunSpec>> specs_;
  std::vector<Start> starts_;
  std::vector<Uncut> uncut_;
  std::vector<PlanRow> rows_;
  fs::path ladder_;
  std::vector<LadderQuestion> questions_;  // for each row
  std::vector<std::string> notes_;
  SharedOptions shared_;
};

}  // namespace

void plan_config(const Config& config, const fs::path& csv, Log& log) {
  Planner planner;
  if (is_set(config, "strategy.kind") || is_set(config, "strategy.stages")) {
    planner.add(config, "");
    planner.add_pipelines(/*adds_all=*/true);
    planner.predict_losses();
    planner.report(csv, log);
    return;
  }
  // A strategy's own options may not suit this run, but an error that they all have is the config's.
  std::exception_ptr first_error;
  std::map<std::string, std::vector<std::string>> left_out;  // by the reason
  for (const std::string& kind : strategies().names()) {
    Config own = config;
    for (auto& [key, setting] : own) setting.is_shared = true;
    own["strategy.kind"] = {kind};
    try {
      planner.add(own, "");
    } catch (const InputError& error) {
      if (!first_error || kind == "ddp") first_error = std::current_exception();
      left_out[error.what()].push_back(kind);
    }
  }
  if (planner.is_empty()) std::rethrow_exception(first_error);
  planner.add_ladders_methods(config);
  planner.add_pipelines(/*adds_all=*/false);
  planner.predict_losses();
  planner.leave_out_separate_models();
  for (const auto& [reason, kinds] : left_out)
    planner.note(concat("There is no row for ", join(kinds, " or "), ": ", reason, "."));
  planner.report(csv, log);
}

void plan_study(const StudyFile& study, const fs::path& csv, Log& log) {
  Planner planner;
  for (StudyRun& run : expand(study)) {
    if (run.trunk) run.config.erase("run.from");
    try {
      planner.add(run.config, run.name, run.trunk, run.trunk_step);
    } catch (const InputError& error) {
      throw InputError(run.name, ": ", error.what());
    }
  }
  planner.add_pipelines(/*adds_all=*/false);
  planner.predict_losses();
  planner.report(csv, log);
}

}  // namespace skerry
