#include "spec/settings.hpp"

#include <cctype>

#include "base/files.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "skerry/model.hpp"
#include "spec/stage_list.hpp"

namespace skerry {
namespace {

// No checkpoint holds frozen weights, so a branch gets them where its trunk did.
fs::path read_init(Options& options, const std::optional<Trunk>& trunk) {
  if (trunk) {
    const std::string frozen = trunk->metrics().attribute("frozen_parameters");
    if (frozen.empty() ? trunk->option("model.kind") == "python" : frozen != "0")
      options.set_default("model.init", trunk->option("model.init"));
  }
  return options.section("model").input_path(
      "init", "weights to start from: a safetensors file, or a Hugging Face folder");
}

std::optional<CohortSettings> read_cohort(Options& options, const std::vector<std::string>& stage_names) {
  std::optional<CohortSettings> cohort = CohortSettings::read(options, stage_names);
  if (cohort && !cohort->epochs) options.omit(cohort->section.key("epochs"));
  return cohort;
}

std::optional<ClientSettings> read_clients(Options& options, bool has_cohorts) {
  const auto is_theirs = [](const std::string& key) { return key.starts_with("clients."); };
  if (!has_cohorts && std::ranges::none_of(options.unread(), is_theirs)) return std::nullopt;
  return ClientSettings(options);
}

}  // namespace

Interval read_interval(const Section& section, const std::string& name, const std::string& fallback,
                       const std::string& help) {
  const std::string typed = section.text(name, fallback, help);
  const std::string text = section.respell(name, spell_interval);
  const Interval interval{parse_integer(text).value_or(0), parse_seconds(text).value_or(0)};
  if (text != "0" && interval.steps <= 0 && interval.seconds <= 0)
    section.refuse(name,
                   concat("must be a number of steps or a time such as ", fallback, ", got '", typed, "'"));
  return interval;
}

std::vector<int64_t> read_integers(const Section& section, const std::string& name, const std::string& help,
                                   const std::string& form, int64_t least) {
  std::vector<int64_t> numbers;
  for (const std::string& item : section.list(name, help)) {
    const auto number = parse_integer(item);
    if (!number || *number < least) section.refuse(name, concat("must list ", form, "; got '", item, "'"));
    numbers.push_back(*number);
  }
  return numbers;
}

std::vector<std::string> device_names() {
  std::vector<std::string> names{"auto", "cpu", "cuda"};
  if (c10::is_privateuse1_backend_registered()) names.push_back(c10::get_privateuse1_backend());
  return names;
}

std::filesystem::path read_out(Options& options) {
  const Section run = options.section("run").with_effect(Effect::launch);
  const std::string text = run.text("out", "runs/CONFIG-NAME", "the folder for results");
  if (text.empty()) run.refuse("out", "is empty; name a folder");
  const Setting* given = options.given("run.out");
  if (given != nullptr && given->comment.size() > 1 &&
      std::isdigit(static_cast<unsigned char>(given->comment[1])) != 0) {
    run.refuse("out", concat("ends in '", given->comment,
                             "', which may or may not be a comment; put the folder in quotes"));
  }
  return expand_home(text);
}

RunSettings::RunSettings(Options& options) : section(options.section("run")), out(read_out(options)) {
  if (meet_every.steps == 0 && meet_every.seconds == 0)
    section.refuse("meet-every", "cannot be off, since a run stops only at a meeting; give steps or a time");
}

ModelSettings::ModelSettings(Options& options, const std::optional<Trunk>& trunk)
    : section(options.section("model")), init(read_init(options, trunk)) {
  if (init.exists()) options.resolve("model.init", init.path().string(), init.files());
  if (trunk) init.take_metadata_of("run.from " + trunk->name(), trunk->model_metadata());
  const std::string usual = options.given("model.factory") != nullptr ? "python"
                            : init.kind().empty()                     ? "gpt"
                                                                      : init.kind();
  kind = section.choice("kind", usual, models().names(), "the model");
  init.set_defaults(kind, options);
  if (trunk && kind == init.kind() && !trunk->option("model.context").empty())
    options.set_default("model.context", trunk->option("model.context"));
}

Settings::Settings(Options& options)
    : run(options),
      startup(options),
      trunk(Trunk::read(options)),
      model(options, trunk),
      data(options),
      stage_names(read_stage_names(options)),
      cohort(read_cohort(options, stage_names)),
      clients(read_clients(options, cohort.has_value())),
      lr(options.section("optim").real("lr", 0.001, "learning rate", Range::at_least(0))),
      schedule(options.section("schedule"), trunk ? &*trunk : nullptr),
      eval(options),
      checkpoint(options),
      network(options),
      cuts(options, network.pipeline.stages),
      failures(options),
      plan(options) {}

}  // namespace skerry
