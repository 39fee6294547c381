#include "network/model_chain.hpp"

#include <nlohmann/json.hpp>

#include "skerry/error.hpp"

namespace skerry {

// NOLINTBEGIN(misc-use-internal-linkage): the library looks these up beside their types
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(HeldWeights, first, last, count)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ModelChain, flops, values, weights, coded_bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Fragment, every, offset, weights)
// NOLINTEND(misc-use-internal-linkage)

namespace {

template <class Part>
Part part_of_chain(const std::string& text, const char* name) {
  try {
    return text.empty() ? Part{} : nlohmann::json::parse(text).at(name).get<Part>();
  } catch (const nlohmann::json::exception&) {
    throw RunError("the run's record of its model's blocks is damaged");
  }
}

}  // namespace

std::string format_chain(const ModelChain& chain, const std::vector<std::vector<Fragment>>& fragments) {
  return nlohmann::json{{"model", chain}, {"fragments", fragments}}.dump();
}

ModelChain parse_chain(const std::string& text) { return part_of_chain<ModelChain>(text, "model"); }

std::vector<std::vector<Fragment>> parse_fragments(const std::string& text) {
  return part_of_chain<std::vector<std::vector<Fragment>>>(text, "fragments");
}

}  // namespace skerry
