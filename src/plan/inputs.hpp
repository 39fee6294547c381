#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/options.hpp"
#include "data/batch_source.hpp"

namespace skerry {

/// The entry of Inputs that stands for the examples themselves.
inline constexpr const char* examples_key = "data.examples";

/// Something that a run reads.
struct Input {
  std::vector<std::filesystem::path> files;
  std::string fingerprint;
};

/// By the option that names them.
using Inputs = std::map<std::string, Input>;

Inputs find_inputs(const Options& options, const BatchSource& batches);

std::map<std::string, std::string> fingerprints(const Inputs& inputs);

}  // namespace skerry
