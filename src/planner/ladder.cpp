#include "planner/ladder.hpp"

#include "base/json_file.hpp"
#include "base/options.hpp"
#include "base/python_bridge.hpp"

namespace skerry {

fs::path ladder_path(const Config& config) {
  if (text_in(config, "plan.ladder").empty()) return {};
  const Setting& setting = config.at("plan.ladder");
  fs::path path = setting.folder / expand_home(setting.text);
  if (std::error_code unreadable; !fs::exists(path, unreadable)) {
    throw InputError(place_prefix(&setting), "plan.ladder names ", path,
                     ", which does not exist; name a study's run.out or a CSV file",
                     setting.folder.empty() ? "" : ", starting from the config's folder");
  }
  return path;
}

LadderAnswer ask_ladder(const fs::path& ladder, const std::vector<LadderQuestion>& questions) {
  Json rows = Json::array();
  for (const auto& [label, name, parameters, tokens, options, changed] : questions) {
    rows.push_back({{"label", label},
                    {"name", name},
                    {"parameters", parameters},
                    {"tokens", tokens},
                    {"options", options},
                    {"changed", changed}});
  }
  const Json reply = Json::parse(python_bridge().ask_ladder(
      ladder, rows.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace)));
  if (reply.contains("error")) throw InputError("plan.ladder: ", reply.at("error").get<std::string>());

  LadderAnswer answer;
  for (const Json& row : reply.at("losses")) {
    auto& loss = answer.losses.emplace_back();
    if (row.is_null()) continue;
    loss = {row.at("method"), row.at("loss"), std::nullopt};
    if (!row.at("gap").is_null()) loss->gap_percent = row.at("gap").get<std::array<double, 3>>();
  }
  reply.at("notes").get_to(answer.notes);
  for (const Json& method : reply.at("unplanned")) {
    Config& options = answer.unplanned.emplace_back(method.at("name"), Config()).options;
    for (const auto& [key, text] : method.at("options").items()) options[key] = derived_setting(text);
  }
  if (const Json& ratio = reply.at("tokens_per_weight"); !ratio.is_null())
    answer.tokens_per_weight = ratio.get<double>();
  return answer;
}

}  // namespace skerry
