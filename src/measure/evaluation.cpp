#include "measure/evaluation.hpp"

#include <algorithm>

#include "data/sampler.hpp"

namespace skerry {

Evaluator::Evaluator(const RunSpec& spec, const ModelRunner& runner, int64_t micro_batch, const World& world)
    : data_(spec.batches.data().val),
      examples_(spec.eval_examples),
      // Small enough for every node to have a share.
      batch_size_(std::min({micro_batch, spec.batches.batch(), (examples_ + spec.nodes - 1) / spec.nodes})),
      layouts_(&spec.model.layouts()),
      load_key_(spec.key("validation")),
      pass_key_(spec.key("evaluation")),
      runner_(&runner),
      world_(&world) {}

// The examples are cut into the same batches on any number of ranks, and the losses added in one order.
std::optional<Score> Evaluator::score(const ModelState& model, const std::function<bool()>& give_up) const {
  const int64_t batches = (examples_ + batch_size_ - 1) / batch_size_;
  const ModelTensors tensors = views_of(*layouts_, model);
  const int64_t first = batches * world_->rank() / world_->size();
  const Tensor sums = at::empty({batches * (world_->rank() + 1) / world_->size() - first, 2},
                                model.params.options().dtype(at::kDouble));
  int64_t done = 0;
  for (; done < sums.size(0) && !give_up(); ++done) {
    const int64_t start = (first + done) * batch_size_;
    const auto examples =
        evenly_spaced(data_->size(), examples_, start, std::min(examples_, start + batch_size_));
    const Batch batch = runner_->upload(data_->load(examples, load_key_.fold(start)));
    sums[done].copy_(runner_->evaluate(tensors, batch, pass_key_.fold(start))).mul_(batch.size());
  }

  const Tensor own = sums.narrow(0, 0, done).cpu();
  Score total;
  int64_t all_done = 0;
  const std::vector own_sums(own.const_data_ptr<double>(), own.const_data_ptr<double>() + own.numel());
  for (const std::vector<double>& of_rank : world_->all_gather(own_sums)) {
    for (size_t i = 0; i < of_rank.size(); i += 2, ++all_done) {
      total.loss += of_rank[i];
      total.accuracy += of_rank[i + 1];
    }
  }
  if (all_done < batches) return std::nullopt;
  return Score{total.loss / static_cast<double>(examples_), total.accuracy / static_cast<double>(examples_)};
}

std::optional<Evaluation> Evaluator::evaluate(Replicas& replicas,
                                              const std::function<bool()>& give_up) const {
  const ModelState mean = replicas.mean();
  const auto global = score(mean, give_up);
  if (!global) return std::nullopt;
  if (!replicas.is_live(0)) return Evaluation{*global, std::nullopt};

  const ModelState& first = replicas.first_live();
  const auto local = world_->from_root([&] { return mean == first; }) ? global : score(first, give_up);
  return local ? std::optional(Evaluation{*global, local}) : std::nullopt;
}

}  // namespace skerry
