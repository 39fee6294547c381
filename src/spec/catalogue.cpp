#include "spec/catalogue.hpp"

#include <algorithm>
#include <array>
#include <span>

#include "base/strings.hpp"
#include "models/model_spec.hpp"
#include "skerry/codec.hpp"
#include "spec/settings.hpp"
#include "spec/stage_setup.hpp"

namespace skerry {
namespace {

// A plug-in may refuse the toy model and data that it gets here, which must not stop runs that suit it.
std::vector<Option> options_read_by(const std::function<void(Options&)>& construct,
                                    const Config& config = {}) {
  Options options(config);
  try {
    construct(options);
  } catch (const std::exception&) {
    return options.declared();
  }
  return options.declared();
}

void rehearse_stage(const std::string& name, Options& options) {
  Layout layout;
  layout.add("matrix", {2, 2}, 0);
  StageContext context{options.section("run"), &layout, {1, 1}, 1, at::empty({layout.size()}, at::kMeta),
                       NamedState(at::kMeta)};
  context.clients = 2;
  context.cohort = CohortSettings::read(options, {name});
  Options elsewhere;  // it is listed once, with the engine's options
  context.outer_schedule.emplace(elsewhere.section("outer-schedule"));
  NodeState state(at::kMeta);
  if (!optimizers().contains(name)) {  // a stage may ask for the state of the default optimizer
    StageContext inner{elsewhere.section("run"), &layout, {1, 1}, 1, context.initial_params,
                       NamedState(at::kMeta)};
    make_optimizer("adamw", inner, state);
  }
  make_stage(name, context, state);
}

// A choice can take options away, as another protocol does. `chosen` are those that it leaves.
void mark_taken_away(std::span<Option> usual, const Option& choice, const std::vector<Option>& chosen) {
  for (Option& option : usual) {
    if (!option.unmet && std::ranges::find(chosen, option.key, &Option::key) == chosen.end())
      option.unmet = {false, choice.key, "is " + choice.fallback};
  }
}

// Some options need a protocol and another choice at once.
struct Pairing {
  const char* protocol;
  const char* option;
  const char* value;
  const char* help;
  const char* state;
};

constexpr std::array pairings{
    Pairing{"lockstep", ".codec", "bf16", " (with a codec in lockstep)", "is lockstep, with a dense codec"},
    Pairing{"arrivals", ".merge", "median", " (with a merge rule under arrivals)",
            "is arrivals, with a merge rule"}};

void add_paired_options(const std::function<void(Options&)>& construct, std::vector<Option>& all) {
  const auto choice =
      std::ranges::find_if(all, [](const Option& option) { return option.key.ends_with(".protocol"); });
  if (choice == all.end()) return;
  const std::string protocol = choice->key;
  for (const Pairing& pairing : pairings) {
    const std::string other = protocol.substr(0, protocol.find('.')) + pairing.option;
    for (Option& option :
         options_read_by(construct, {{protocol, {pairing.protocol}}, {other, {pairing.value}}})) {
      if (std::ranges::find(all, option.key, &Option::key) != all.end()) continue;
      option.help += pairing.help;
      option.unmet = {false, protocol, pairing.state};
      all.push_back(option);
    }
  }
}

// The words of an option that is a choice, apart from its default.
std::vector<std::string> other_choices(const Option& option) {
  std::vector<std::string> words = split(option.type, '|');
  if (words.size() < 2 || words[0] == "integer" || words[0] == "number") return {};
  std::erase(words, option.fallback);
  return words;
}

// A choice can bring options of its own, as a codec brings error feedback. So each is tried in turn.
std::vector<Option> options_with_any_choice(const std::function<void(Options&)>& construct) {
  const std::vector<Option> usual = options_read_by(construct);
  std::vector<Option> all = usual;
  std::map<std::string, std::vector<std::string>> brought_by;
  for (const Option& choice : usual) {
    for (const std::string& word : other_choices(choice)) {
      const std::vector<Option> chosen = options_read_by(construct, {{choice.key, {word}}});
      mark_taken_away(std::span(all).first(usual.size()), choice, chosen);
      for (const Option& option : chosen) {
        if (std::ranges::find(usual, option.key, &Option::key) != usual.end() ||
            option.key.starts_with("eval."))
          continue;
        if (brought_by[option.key].empty()) all.emplace_back(option).unmet = {false, choice.key};
        if (std::ranges::find(all, option.key, &Option::key)->unmet->key == choice.key)
          brought_by[option.key].push_back(word);
      }
    }
  }
  for (Option& option : all) {
    if (!brought_by.contains(option.key)) continue;
    option.help += concat(" (with ", join(brought_by[option.key]), ")");
    option.unmet->state = "is " + join(brought_by[option.key], " or ");
  }
  add_paired_options(construct, all);
  return all;
}

// The catalogue takes as long as many steps of a small model, and changes only when a plug-in adds to it.
std::vector<std::string> known_keys() {
  static std::vector<std::string> keys;
  static size_t components_then = 0;
  const size_t components = models().entries().size() + data_sources().entries().size() +
                            optimizers().entries().size() + stages().entries().size() +
                            codecs().entries().size() + merge_rules().entries().size();
  if (components == components_then) return keys;
  keys.clear();
  for (const Component& component : catalogue()) {
    for (const Option& option : component.kind == "codec" ? component.options : std::vector<Option>())
      keys.push_back("pipeline" + option.key.substr(option.key.find('.')));
    // Their options stand under the stages that take them.
    if (component.kind == "codec" || component.kind == "merge rule") continue;
    for (const Option& option : component.options) keys.push_back(option.key);
  }
  components_then = components;
  return keys;
}

}  // namespace

std::vector<Component> catalogue() {
  Options engine;
  const Settings settings(engine);
  const ClientSettings clients(engine);
  const SampleSettings sample(engine);
  const ScheduleSettings outer_schedule(engine.section("outer-schedule"));
  std::vector<Component> components{{"engine", "", "", engine.declared()}};
  const auto add = [&](const std::string& kind, const auto& registry, const auto& construct) {
    for (const auto& entry : registry.entries()) {
      const auto construct_it = [&](Options& options) { construct(entry.first, options); };
      components.push_back(
          {kind, entry.first, entry.second.summary,
           kind == "stage" ? options_with_any_choice(construct_it) : options_read_by(construct_it)});
    }
  };
  add("model", models(), [](const std::string& name, Options& options) {
    const DataShape toy{.vocab = 2, .context = 2, .tokens = 2, .input = {1, 2, 2}, .classes = 2};
    const ModelSpec model_spec(name, options, toy, ModelFile(), Key(0));
  });
  add("data", data_sources(),
      [](const std::string& name, Options& options) { data_sources().at(name)(options.section("data")); });
  add("optimizer", optimizers(), rehearse_stage);
  add("stage", stages(), rehearse_stage);
  add("codec", codecs(),
      [](const std::string& name, Options& options) { codecs().at(name)(options.section("STAGE")); });
  add("merge rule", merge_rules(), [](const std::string& name, Options& options) {
    merge_rules().at(name)(options.section("STAGE"), Layout());
  });
  return components;
}

void require_known_options(const Options& options) {
  std::vector<std::string> known = known_keys();
  for (const Option& option : options.declared()) known.push_back(option.key);
  for (const std::string& key : options.unread()) {
    // An earlier release's default may be for an option that this run's stage does not have.
    if (std::ranges::find(known, key) != known.end() || options.given(key)->is_derived()) continue;
    const std::string nearest = suggestion(key, known);
    throw InputError(place_prefix(options.given(key)), "unknown option ", key,
                     nearest.empty() ? "; 'skerry list' shows them all" : nearest);
  }
}

Options checked_options(const Config& config) {
  Options options(config);
  const auto brings_options = [](const auto& entry) {
    return entry.first == "run.plugin" || entry.first.ends_with(".factory") ||
           entry.first.ends_with("schedule.function");
  };
  if (std::ranges::none_of(config, brings_options)) require_known_options(options);
  return options;
}

}  // namespace skerry
