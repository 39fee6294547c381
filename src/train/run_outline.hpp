#pragma once

#include <cstdint>
#include <string>
#include <tuple>
#include <vector>

namespace skerry {

/// The main figures of a run that has not started.
struct RunOutline {
  int nodes = 0;
  int64_t parameters = 0;
  bool has_length = false;  ///< without one, the next three figures are unknown
  int64_t steps = 0;        ///< these three count from the branch, if the run has one
  int64_t tokens = 0;
  double simulated_s = 0;
  double memory_bytes = 0;
  std::vector<std::string> warnings{};
  double flops = 0;            ///< of all its nodes, to compare it with other runs
  int useful_ranks = 1;        ///< any more would get no share of a batch
  std::string training_key{};  ///< see twin.hpp

  static auto fields(auto& self) {
    return std::tie(self.nodes, self.parameters, self.has_length, self.steps, self.tokens, self.simulated_s,
                    self.memory_bytes, self.warnings, self.flops, self.useful_ranks, self.training_key);
  }
};

}  // namespace skerry
