#include "plan/catalogue.hpp"

#include <algorithm>

#include "base/strings.hpp"
#include "models/model_spec.hpp"
#include "plan/settings.hpp"
#include "plan/stage_list.hpp"
#include "skerry/codec.hpp"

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
  StageContext context = rehearsal(options, layout, {1, 1}, 1);
  NodeState state(at::kMeta);
  make_stage(name, context, state);
}

std::vector<std::string> known_keys() {
  std::vector<std::string> keys;
  const auto add = [&](const std::vector<Option>& options) {
    for (const Option& option : options) keys.push_back(option.key);
  };
  for (const Component& component : catalogue()) {
    if (component.kind != "codec") add(component.options);
    // A stage that takes an optimizer or a codec also takes the options of those that are not its default.
    for (const auto& [option, kinds] :
         {std::pair(".optimizer", optimizers().names()), std::pair(".codec", codecs().names())}) {
      const std::string key = component.name + option;
      if (std::ranges::find(component.options, key, &Option::key) == component.options.end()) continue;
      for (const std::string& kind : kinds)
        add(options_read_by(std::bind_front(rehearse_stage, component.name), {{key, {kind}}}));
    }
  }
  return keys;
}

}  // namespace

std::vector<Component> catalogue() {
  Options engine;
  const Settings settings(engine);
  const SampleSettings sample(engine);
  std::vector<Component> components{{"engine", "", "", engine.declared()}};
  const auto add = [&](const char* kind, const auto& registry, const auto& construct) {
    for (const auto& entry : registry.entries()) {
      components.push_back({kind, entry.first, entry.second.summary,
                            options_read_by([&](Options& options) { construct(entry.first, options); })});
    }
  };
  add("model", models(), [](const std::string& name, Options& options) {
    const DataShape toy{.vocab = 2, .context = 2, .tokens = 2, .input = {1, 2, 2}, .classes = 2};
    const ModelSpec model_spec(name, options.section("model"), toy, {}, Key(0));
  });
  add("data", data_sources(),
      [](const std::string& name, Options& options) { data_sources().at(name)(options.section("data")); });
  add("optimizer", optimizers(), rehearse_stage);
  add("stage", stages(), rehearse_stage);
  add("codec", codecs(),
      [](const std::string& name, Options& options) { codecs().at(name)(options.section("STAGE")); });
  return components;
}

void require_known_options(const Options& options) {
  std::vector<std::string> known = known_keys();
  for (const Option& option : options.declared()) known.push_back(option.key);
  for (const std::string& key : options.unread()) {
    if (std::ranges::find(known, key) != known.end()) continue;
    const std::string nearest = suggestion(key, known);
    throw InputError(place_prefix(options.given(key)), "unknown option ", key,
                     nearest.empty() ? "; 'skerry list' shows them all" : nearest);
  }
}

Options checked_options(const Config& config) {
  Options options(config);
  if (!config.contains("run.plugin") && !config.contains("model.factory") && !config.contains("data.factory"))
    require_known_options(options);
  return options;
}

}  // namespace skerry
