#pragma once

#include <string>
#include <vector>

#include "comm/placement.hpp"
#include "comm/teams.hpp"
#include "launch/hardware.hpp"
#include "launch/memory.hpp"
#include "launch/micro_batch.hpp"
#include "models/model_runner.hpp"
#include "spec/run_spec.hpp"

namespace skerry {

/// What the options of Effect::rounding came to in an earlier start of the run, or 0 where there was none.
struct Rounding {
  int64_t threads = 0;
  int64_t micro_batch = 0;

  static auto fields(auto& self) { return std::tie(self.threads, self.micro_batch); }
};

/// How one start carries a RunSpec out on these ranks.
struct Launch {
  Teams teams;
  Placement placement;  ///< on the teams' leaders
  Hardware hardware;
  int64_t threads;
  MemoryEstimate memory;
  MicroBatch micro_batch;
  std::string idle_warning{};  ///< why some ranks get no share of the batches, if any get none
};

/// Throws InputError unless all ranks have the same run. All ranks call this.
void require_launchable(const RunSpec& spec, const World& world);

/// Activates the hardware and estimates the memory, but allocates no model, so an automatic micro-batch stays
/// open. All ranks call this.
Launch plan_launch(const RunSpec& spec, const Hardware& hardware, const World& world,
                   const Rounding& earlier);

/// The launch with its micro-batch settled, by trial passes on `initial` where need be. All ranks call this.
Launch settle_micro_batch(Launch launch, const RunSpec& spec, const ModelState& initial, const World& world,
                          const Rounding& earlier);

/// Throws what a start would throw of the model, on any machine: it reads the starting weights and makes the
/// trial passes, but seeks no micro-batch. It does nothing if the run does not fit in memory.
void rehearse_launch(const Launch& launch, const RunSpec& spec);

ModelRunner runner_for(const RunSpec& spec, at::Device device);

/// The run's options with the device filled in, and then with all that the launch has settled.
Options resolved_options(const RunSpec& spec, const Hardware& hardware);
Options resolved_options(const RunSpec& spec, const Launch& launch);

/// About settings that suit this hardware badly.
std::vector<std::string> hardware_warnings(const RunSpec& spec, const Hardware& hardware);

}  // namespace skerry
