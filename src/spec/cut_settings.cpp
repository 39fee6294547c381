#include "spec/cut_settings.hpp"

#include <algorithm>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "skerry/codec.hpp"

namespace skerry {

CutSettings::CutSettings(Options& options, int stages) : section(options.section("pipeline")) {
  std::vector<std::string> names = codecs().names();
  names.emplace_back("subspace");
  section.text(
      "codec", "",
      "compresses the activations and their gradients at each cut: any codec, whose options go in this "
      "section, or subspace; by default they are fp32");
  const std::string name = section.respell("codec", [](const std::string& typed) {
    return keyword(typed) == "none" || keyword(typed) == "fp32" ? "" : keyword(typed);
  });
  if (!name.empty() && std::ranges::find(names, name) == names.end())
    section.refuse(
        "codec", concat("must be one of none, ", join(names), ", got '", name, "'", suggestion(name, names)));
  section.used_only_if({"codec"}, {stages > 1, "pipeline.stages", "is above 1"});
  if (codecs().contains(name)) {
    if (stages > 1) codec = codecs().at(name)(section);
    return;
  }
  has_subspace = stages > 1 && !name.empty();
  const std::string text = section.text(
      "rank", "", "the coordinates that the subspace sends for a token; by default an eighth of the width");
  rank = parse_integer(text);
  if (!text.empty() && rank.value_or(0) < 1)
    section.refuse("rank", "must be a whole number from 1, got '" + text + "'");
  section.used_only_if({"rank"}, {has_subspace, "pipeline.codec", "is subspace"});
}

}  // namespace skerry
