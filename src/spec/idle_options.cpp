#include "spec/idle_options.hpp"

#include <algorithm>
#include <ranges>

#include "base/strings.hpp"
#include "spec/catalogue.hpp"

namespace skerry {
namespace {

constexpr const char* strategy_key = "strategy.kind";

struct Cause {
  Condition condition;
  bool is_for_other_runs = false;  // its whole section belongs to another strategy or command
};

// An option and those that can stand for it or change its default.
std::vector<std::string> with_alternatives(const std::string& key) {
  static const std::map<std::string, std::vector<std::string>> alternatives{
      {strategy_key, {"strategy.stages"}},
      {"optim.kind", {strategy_key, "strategy.stages"}},
      {"model.kind", {"model.factory", "model.init"}},
      {"data.kind", {"data.factory", "data.train", "model.kind"}},
      {"network.matrix", {"network.preset", "network.uplink", strategy_key}},
      {"network.regions", {"network.preset", "network.matrix"}},
      {"network.step-time", {"network.flops", "network.gpu"}},
      {"network.gpu", {"network.flops", "network.step-time"}},
      {"network.window", {"network.stack"}},
      {"failures.trace", {"failures.rate", "failures.script", "failures.duration"}},
      {"clients.count", {"run.nodes"}}};
  std::vector<std::string> keys =
      alternatives.contains(key) ? alternatives.at(key) : std::vector<std::string>();
  keys.push_back(key);
  return keys;
}

std::string section_of(const std::string& key) { return key.substr(0, key.find('.')); }

// Why nothing has read an option follows from the components that would have.
Cause cause_of_unread(const std::string& key, const Options& options,
                      const std::vector<Component>& components) {
  const std::string section = section_of(key);
  const bool is_section_read = std::ranges::any_of(
      options.declared(), [&](const Option& other) { return section_of(other.key) == section; });
  if (is_section_read && key.ends_with(".client-batches"))
    return {{false, "clients.count", "is above run.nodes"}};
  std::map<std::string, std::vector<std::string>> readers;
  for (const Component& component : components) {
    const auto option = std::ranges::find(component.options, key, &Option::key);
    if (option == component.options.end()) continue;
    if (component.kind == "stage" && is_section_read && option->unmet) return {*option->unmet};
    readers[component.kind].push_back(component.name);
  }
  const auto one_of = [&](const char* kind) { return join(readers.at(kind), " or "); };
  if (section == "sample") return {{false, "the command", "is skerry sample"}, true};
  if (section == "pipeline") return {{false, "pipeline.codec", "is the one that it belongs to"}};
  if (section == "outer-schedule") return {{false, strategy_key, "has an outer rate, as diloco does"}, true};
  if (key == "optim.kind") return {{false, strategy_key, "leaves the optimizer open, as ddp does"}};
  if (readers.contains("model")) return {{false, "model.kind", "is " + one_of("model")}};
  if (readers.contains("data")) return {{false, "data.kind", "is " + one_of("data")}};
  if (readers.contains("optimizer")) return {{false, "optim.kind", "is " + one_of("optimizer")}};
  if (readers.contains("stage"))
    return {{false, strategy_key, "has the stage " + one_of("stage")}, section != "optim"};
  if (section == "data") return {{false, "data.partition", "is the one that it belongs to"}};
  return {{false, strategy_key, "has clients, as federated does"}, true};
}

IdleOption judge(const std::string& key, const Cause& cause, const Options& options) {
  const Setting& setting = *options.given(key);
  std::vector<std::string> deciders = with_alternatives(cause.condition.key);
  // Nothing can take an option out of an earlier file, so turning it off must be enough.
  const bool is_turned_off = std::ranges::any_of(deciders, [&](const std::string& decider) {
    return options.given(decider) != nullptr && options.given(decider)->layer > setting.layer;
  });
  const bool is_on_a_grid = std::ranges::any_of(deciders, [&](const std::string& decider) {
    return options.given(decider) != nullptr && options.given(decider)->is_varied;
  });
  return {key,
          concat(place_prefix(&setting), key, " has no effect unless ", cause.condition.key, " ",
                 cause.condition.state, "; see to that, or remove ", key),
          std::move(deciders), setting.is_shared || is_on_a_grid,
          is_turned_off || (cause.is_for_other_runs && !setting.place.empty())};
}

void refuse_any(const std::vector<IdleOption>& idle) {
  if (!idle.empty()) throw InputError(join(idle | std::views::transform(&IdleOption::refusal), "\n"));
}

}  // namespace

std::vector<IdleOption> find_idle_options(const Options& options) {
  std::vector<IdleOption> idle;
  for (const Option& option : options.declared()) {
    const Setting* setting = options.given(option.key);
    // An empty value takes an option back. A saved config lists every option, whether it was used or not.
    if (!option.unmet || setting == nullptr || setting->text.empty() || setting->is_derived() ||
        (setting->is_stored && option.is_at_default()))
      continue;
    idle.push_back(judge(option.key, {*option.unmet, section_of(option.key) == "plan"}, options));
  }
  std::vector<std::string> unread = options.unread();
  std::erase_if(unread, [&](const std::string& key) { return options.given(key)->is_derived(); });
  const std::vector<Component> components = unread.empty() ? std::vector<Component>() : catalogue();
  for (const std::string& key : unread)
    idle.push_back(judge(key, cause_of_unread(key, options, components), options));
  return idle;
}

std::vector<IdleOption> only_among(std::vector<IdleOption> idle, const Config& config) {
  std::erase_if(idle, [&](const IdleOption& option) { return !config.contains(option.key); });
  return idle;
}

void require_effect(std::vector<IdleOption> idle) {
  std::erase_if(idle, [](const IdleOption& option) { return option.is_shared || option.is_excused; });
  refuse_any(idle);
}

std::string idle_notice(std::vector<IdleOption> idle) {
  std::erase_if(idle, [](const IdleOption& option) { return option.is_shared; });
  return idle.empty() ? "" : "this run does not use " + join(idle | std::views::transform(&IdleOption::key));
}

void SharedOptions::add(const Config& config, const std::vector<IdleOption>& idle) {
  for (const IdleOption& option : idle)
    idle_.try_emplace(option.key, option).first->second.is_excused |= option.is_excused;
  for (const auto& [key, setting] : config) {
    if (std::ranges::find(idle, key, &IdleOption::key) == idle.end()) used_.insert(key);
  }
}

std::vector<IdleOption> SharedOptions::unused() const {
  std::vector<IdleOption> found;
  for (const auto& [key, option] : idle_) {
    if (!option.is_excused && !used_.contains(key)) found.push_back(option);
  }
  return found;
}

void SharedOptions::require_effect() const { refuse_any(unused()); }

std::string SharedOptions::notice() const {
  return idle_.empty() ? "" : "not all runs use " + join(std::views::keys(idle_));
}

}  // namespace skerry
