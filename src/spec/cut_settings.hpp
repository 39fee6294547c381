#pragma once

#include <memory>
#include <optional>

#include "base/options.hpp"

namespace skerry {

class Codec;

/// The options under [pipeline] that say what happens to a message.
struct CutSettings {
  CutSettings(Options& options, int stages);

  Section section;
  std::shared_ptr<const Codec> codec;  ///< null for none and for the subspace
  bool has_subspace = false;
  std::optional<int64_t> rank;
};

}  // namespace skerry
