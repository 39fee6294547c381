#include "app/listing.hpp"

#include <algorithm>
#include <iomanip>
#include <map>
#include <utility>

#include "base/strings.hpp"
#include "skerry/stage.hpp"
#include "spec/catalogue.hpp"

namespace skerry {
namespace {

std::string title(const Component& component) {
  if (component.kind == "engine") return "Options of every run";
  return concat(static_cast<char>(std::toupper(component.kind[0])), component.kind.substr(1), " ",
                component.name);
}

std::string escape_bars(const std::string& text) { return join(split(text, '|'), " \\| "); }

// An option that several stages have with the same meaning.
struct SharedOption {
  int stages = 0;
  std::map<std::string, std::vector<std::string>> stages_by_default;
  std::map<std::string, std::vector<std::string>> stages_by_condition;
};

// The catalogue ends the help of an option that needs another's value with "(with ...)".
struct Meaning {
  explicit Meaning(const Option& option)
      : name(option.key.substr(option.key.find('.') + 1)),
        type(option.type),
        help(option.help.substr(0, option.help.find(" (with "))) {}

  auto operator<=>(const Meaning&) const = default;

  std::string name;
  std::string type;
  std::string help;
};

std::map<Meaning, SharedOption> shared_options(const std::vector<Component>& components) {
  std::map<Meaning, SharedOption> all;
  for (const Component& component : components) {
    if (component.kind != "stage") continue;
    for (const Option& option : component.options) {
      if (!option.key.starts_with(component.name + ".")) continue;
      const Meaning meaning(option);
      SharedOption& shared = all[meaning];
      ++shared.stages;
      shared.stages_by_default[option.fallback].push_back(component.name);
      shared.stages_by_condition[option.help.substr(meaning.help.size())].push_back(component.name);
    }
  }
  std::erase_if(all, [](const auto& entry) { return entry.second.stages < 2; });
  return all;
}

std::string shared_table(const std::map<Meaning, SharedOption>& all) {
  std::string text =
      "\n## Options that stages share\n\nPut the stage's name before each, as in `diloco.every`. A remark "
      "such as "
      "\"with top-k\" gives the value that another of the stage's options must have.\n\n"
      "| Option | Values | Default | Meaning | Stages |\n|---|---|---|---|---|\n";
  for (const auto& [meaning, shared] : all) {
    const auto usual = std::ranges::max_element(shared.stages_by_default, {},
                                                [](const auto& entry) { return entry.second.size(); });
    std::vector<std::string> defaults{usual->first};
    for (const auto& [value, names] : shared.stages_by_default) {
      if (value != usual->first) defaults.push_back(concat(value, " for ", join(names)));
    }
    std::vector<std::string> owners;
    owners.reserve(shared.stages_by_condition.size());
    for (const auto& [condition, names] : shared.stages_by_condition)
      owners.push_back(join(names) + condition);
    text += concat("| `", meaning.name, "` | ", escape_bars(meaning.type), " | ", join(defaults, "; "), " | ",
                   escape_bars(meaning.help), " | ", join(owners, "; "), " |\n");
  }
  return text;
}

}  // namespace

std::string plain_listing() {
  std::string text = "Strategies (--strategy.kind)\n";
  for (const auto& [name, entry] : strategies().entries()) {
    text += concat("  ", std::left, std::setw(12), name, " ", entry.summary, " [", join(entry.value), "]\n");
  }
  for (const Component& component : catalogue()) {
    text += concat("\n", title(component), component.summary.empty() ? "" : ": ", component.summary, "\n");
    for (const Option& option : component.options) {
      text +=
          concat("  --", option.key, " <", option.type, ">",
                 option.fallback.empty() ? "" : " (" + option.fallback + ")", "\n      ", option.help, "\n");
    }
  }
  return text;
}

std::string markdown_listing() {
  std::string text =
      "# Options\n\nThis page is the output of `skerry list --markdown`. [Configs](configs.md) says how to "
      "set options.\n\n"
      "## Strategies\n\n| `strategy.kind` | Stages | What it does |\n|---|---|---|\n";
  for (const auto& [name, entry] : strategies().entries()) {
    text += concat("| `", name, "` | ", join(entry.value), " | ", entry.summary, " |\n");
  }
  std::vector<Component> components = catalogue();
  const std::map<Meaning, SharedOption> shared = shared_options(components);
  bool is_first_stage = true;
  for (Component& component : components) {
    const bool is_stage = component.kind == "stage";
    if (is_stage && std::exchange(is_first_stage, false)) text += shared_table(shared);
    const bool shares = is_stage && std::erase_if(component.options, [&](const Option& option) {
                                      return shared.contains(Meaning(option));
                                    }) > 0;
    text += concat("\n## ", title(component), "\n");
    if (const std::string& summary = component.summary; !summary.empty()) {
      text += concat("\n", static_cast<char>(std::toupper(summary[0])), summary.substr(1), ".",
                     shares ? " It has [shared options](#options-that-stages-share).\n" : "\n");
    }
    if (!component.options.empty()) text += "\n| Option | Values | Default | Meaning |\n|---|---|---|---|\n";
    for (const Option& option : component.options) {
      text += concat("| `", option.key, "` | ", escape_bars(option.type), " | ", option.fallback, " | ",
                     escape_bars(option.help), " |\n");
    }
  }
  return text;
}

}  // namespace skerry
