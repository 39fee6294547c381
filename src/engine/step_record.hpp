#pragma once

#include <cmath>
#include <vector>

#include "network/transfer.hpp"

namespace skerry {

/// What one node measured in one step.
struct StepRecord {
  bool live = true;
  double loss = NAN;
  double grad_norm = NAN;
  std::vector<double> series{};     ///< by Series::index; NaN where nothing was recorded
  std::vector<Transfer> account{};  ///< see join_accounts()

  static auto fields(auto& self) {
    return std::tie(self.live, self.loss, self.grad_norm, self.series, self.account);
  }
};

}  // namespace skerry
