#pragma once

#include "data/batch_source.hpp"
#include "models/model_spec.hpp"
#include "spec/settings.hpp"

namespace skerry {

/// The FLOPs of one node's forward and backward pass, on the mean batch. They are the same on every machine.
double count_node_flops(const ModelSpec& model, const BatchSource& batches, const Settings& settings,
                        int nodes);

/// Whether the training examples all have inputs of one size, to judge by a sample.
bool has_even_examples(const Data& data);

}  // namespace skerry
