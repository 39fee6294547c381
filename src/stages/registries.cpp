#include "skerry/codec.hpp"
#include "skerry/merge.hpp"
#include "skerry/stage.hpp"

namespace skerry {

Registry<StageFactory>& stages() {
  static Registry<StageFactory> registry;
  return registry;
}

Registry<std::vector<std::string>>& strategies() {
  static Registry<std::vector<std::string>> registry;
  return registry;
}

Registry<OptimizerFactory>& optimizers() {
  static Registry<OptimizerFactory> registry;
  return registry;
}

Registry<MergeRuleFactory>& merge_rules() {
  static Registry<MergeRuleFactory> registry;
  return registry;
}

Registry<CodecFactory>& codecs() {
  static Registry<CodecFactory> registry;
  return registry;
}

}  // namespace skerry
