#include "measure/evaluation.hpp"

#include <algorithm>

#include "data/sampler.hpp"

namespace skerry {
namespace {

// The examples are cut into the same batches on any number of ranks, and the losses added in one order.
std::optional<Score> score(const RunSpec& spec, const World& world, const ModelRunner& runner,
                           const ModelState& model, int64_t batch_size,
                           const std::function<bool()>& give_up) {
  const Dataset& data = *spec.batches.data().val;
  const int64_t count = spec.eval_examples;
  const int64_t batches = (count + batch_size - 1) / batch_size;
  const ModelTensors tensors = views_of(spec.model.layouts(), model);

  const int64_t first = batches * world.rank() / world.size();
  const Tensor sums = at::empty({batches * (world.rank() + 1) / world.size() - first, 2},
                                model.params.options().dtype(at::kDouble));
  int64_t done = 0;
  for (; done < sums.size(0) && !give_up(); ++done) {
    const int64_t start = (first + done) * batch_size;
    const Batch batch =
        runner.upload(data.load(evenly_spaced(data.size(), count, start, std::min(count, start + batch_size)),
                                spec.key("validation").fold(start)));
    sums[done].copy_(runner.evaluate(tensors, batch, spec.key("evaluation").fold(start))).mul_(batch.size());
  }

  const Tensor own = sums.narrow(0, 0, done).cpu();
  Score total;
  int64_t all_done = 0;
  const std::vector own_sums(own.const_data_ptr<double>(), own.const_data_ptr<double>() + own.numel());
  for (const std::vector<double>& of_rank : world.all_gather(own_sums)) {
    for (size_t i = 0; i < of_rank.size(); i += 2, ++all_done) {
      total.loss += of_rank[i];
      total.accuracy += of_rank[i + 1];
    }
  }
  if (all_done < batches) return std::nullopt;
  return Score{total.loss / static_cast<double>(count), total.accuracy / static_cast<double>(count)};
}

}  // namespace

std::optional<Evaluation> evaluate(const RunSpec& spec, const World& world, Fleet& fleet, int64_t micro_batch,
                                   const std::function<bool()>& give_up) {
  // Small enough for every node to have a share.
  const int64_t batch_size = std::min(micro_batch, (spec.eval_examples + spec.nodes - 1) / spec.nodes);
  const ModelState mean = fleet.mean_model();
  const auto global = score(spec, world, fleet.runner(), mean, batch_size, give_up);
  if (!global) return std::nullopt;
  if (!fleet.membership().live()[0]) return Evaluation{*global, std::nullopt};

  const ModelState first = fleet.model_of(0);
  const bool same = world.from_root([&] { return mean == first; });
  const auto local = same ? global : score(spec, world, fleet.runner(), first, batch_size, give_up);
  return local ? std::optional(Evaluation{*global, local}) : std::nullopt;
}

}  // namespace skerry
