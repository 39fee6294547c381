#pragma once

#include <string>
#include <tuple>

#include "skerry/error.hpp"

namespace skerry {

/// The reason that a run gives for stopping at run.stop-after.
inline constexpr const char* stop_after_reason = "run.stop-after";

/// How a start of a run ended, if not in an error.
struct RunResult {
  ExitCode code = ExitCode::finished;
  std::string stop_reason{};
  bool had_finished = false;  ///< before this start, which then trained nothing
  bool is_retimed = false;    ///< from a twin, in place of training

  static auto fields(auto& self) {
    return std::tie(self.code, self.stop_reason, self.had_finished, self.is_retimed);
  }
};

}  // namespace skerry
