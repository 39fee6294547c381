#include "spec/flops.hpp"

#include <algorithm>
#include <cmath>
#include <span>

#include "data/sampler.hpp"

namespace skerry {
namespace {

// One training example, and how many values its input has.
struct SizedExample {
  const Dataset* set;
  int64_t number;
  double size;

  Batch repeated(int64_t count) const { return set->load(std::vector(count, number), Key(0)); }
};

// Examples from all over the training data, smallest first. Plain pairs of tensors all have one size.
std::vector<SizedExample> sample_by_size(const Data& data) {
  constexpr int64_t count = 256;
  const int64_t sets = data.opens_on_demand ? 1 : std::min(std::ssize(data.train), count);
  std::vector<SizedExample> sample;
  for (const int64_t index : evenly_spaced(std::ssize(data.train), sets, 0, sets)) {
    const Dataset& set = *data.train[index];
    const int64_t share = std::min(set.size(), count / sets);
    for (const int64_t number : evenly_spaced(set.size(), share, 0, share)) {
      const Batch one = set.load(std::array{number}, Key(0));
      sample.push_back({&set, number, std::max(1.0, static_cast<double>(one.inputs.numel()))});
      if (!one.examples) return sample;
    }
  }
  std::ranges::stable_sort(sample, {}, &SizedExample::size);
  return sample;
}

// Counts passes over `few` copies of an example, so that no padding is counted. One example near the mean
// size stands for each quarter of the sample.
double count_module_flops(const Module& module, const std::vector<SizedExample>& sample, int64_t few,
                          double batch, bool is_bf16) {
  const auto count = [&](const SizedExample& example, int64_t copies) {
    return module.count_flops(example.repeated(copies), is_bf16);
  };
  const size_t parts = sample.front().size == sample.back().size ? 1 : std::min<size_t>(4, sample.size());
  double per_pass = 0;  // work on the weights alone, such as merging an adapter
  double total = 0;
  for (size_t i = 0; i < parts; ++i) {
    const size_t first = i * sample.size() / parts;
    const std::span part = std::span(sample).subspan(first, (i + 1) * sample.size() / parts - first);
    double size = 0;
    for (const SizedExample& example : part) size += example.size;
    const double mean = size / static_cast<double>(part.size());
    const SizedExample typical =
        std::ranges::min(part, {}, [mean](const SizedExample& one) { return std::abs(one.size - mean); });
    const double flops = count(typical, few);
    if (i == 0 && few > 1) per_pass = std::clamp(2 * flops - count(typical, 2 * few), 0.0, flops);
    total += std::max(0.0, flops - per_pass) / static_cast<double>(few) * (size / typical.size);
  }
  return per_pass + batch * (total / static_cast<double>(sample.size()));
}

double count_module_flops(const Module& module, const BatchSource& batches, const Settings& settings,
                          double batch) {
  const std::vector<SizedExample> sample = sample_by_size(batches.data());
  const bool is_bf16 = settings.run.precision == "bf16";
  try {
    return count_module_flops(module, sample, 2, batch, is_bf16);  // BatchNorm needs two
  } catch (const Error& error) {
    // A module that is only ever given one example need not take more.
    const bool gets_one = batches.largest_batch() == 1 || settings.data.micro_batch == 1;
    if (!gets_one || error.code() != ExitCode::failed) throw;
  }
  return count_module_flops(module, sample, 1, batch, is_bf16);
}

}  // namespace

bool has_even_examples(const Data& data) {
  const std::vector<SizedExample> sample = sample_by_size(data);
  return sample.front().size == sample.back().size;
}

double count_node_flops(const ModelSpec& model, const BatchSource& batches, const Settings& settings,
                        int nodes) {
  const double batch = static_cast<double>(batches.global_batch()) / nodes;
  const auto weights = static_cast<double>(model.layout().size());
  if (settings.model.example_flops) return batch * *settings.model.example_flops;
  if (model.module() == nullptr)
    return batch * (6 * weights * static_cast<double>(batches.shape().tokens) + model.model().extra_flops());
  const double counted = count_module_flops(*model.module(), batches, settings, batch);
  // The counter sees only products. A model that has none still multiplies and adds to update each weight.
  return counted > 0 ? counted : 2 * weights;
}

}  // namespace skerry
