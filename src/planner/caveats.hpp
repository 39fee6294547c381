#pragma once

#include <string>
#include <vector>

#include "planner/plan_table.hpp"

// What a reader of a plan must know beside its times.

namespace skerry {

/// Whether the nodes keep coming back to one model, through a server or through syncs that recur and mix them
/// all.
bool trains_one_model(const RunSpec& spec);

/// A node's weights, gradients and state, all in fp32, with no activations. Where there is no server, every
/// node repeats the outer step, and so has the master's state too.
double least_memory_bytes(const RunSpec& spec);

/// The same for each stage, if the run's model is cut in that way.
std::vector<double> stage_memory_bytes(const RunSpec& spec, const Pipeline& pipeline);

/// What a row assumes and what it leaves out, in sentences.
std::vector<std::string> notes_on(const RunSpec& spec, const PlanRow& row);

}  // namespace skerry
