#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace skerry {

/// Some weights, with the first and the last segment that use them.
struct HeldWeights {
  int first = 0;
  int last = 0;
  double count = 0;
};

/// What a pipeline needs to know of a model. Segment i ends with block i, and the last segment is all that
/// follows the blocks.
struct ModelChain {
  std::vector<double> flops;    ///< of each segment
  std::vector<int64_t> values;  ///< that each block hands on, for one example
  std::vector<HeldWeights> weights;
  std::vector<int64_t> coded_bytes{};  ///< with a codec: of a message, by node and then by cut

  int blocks() const { return static_cast<int>(values.size()); }
};

/// A sync that carries only some of the weights, in the steps offset + every, offset + 2 every and so on.
struct Fragment {
  int64_t every = 1;
  int64_t offset = 0;
  std::vector<HeldWeights> weights;
};

/// As text for a run's attributes, with the fragments of each of the strategy's stages, and back. Empty text
/// gives a model with no blocks.
std::string format_chain(const ModelChain& chain, const std::vector<std::vector<Fragment>>& fragments);
ModelChain parse_chain(const std::string& text);
std::vector<std::vector<Fragment>> parse_fragments(const std::string& text);

}  // namespace skerry
