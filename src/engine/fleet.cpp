#include "engine/fleet.hpp"

#include <algorithm>

#include "kernels/attention_backend.hpp"

namespace skerry {

Fleet::Fleet(const RunSpec& spec, const Launch& launch, const ModelState& initial, const World& world)
    : world_(&world),
      stage_count_(static_cast<int>(spec.settings.stage_names.size())),
      placement_(launch.placement),
      membership_(spec.membership),
      runner_(runner_for(spec, launch.hardware.device)),
      collectives_(world, {.exact = spec.settings.run.exact, .device_aware = spec.settings.run.cuda_aware}),
      context_(spec.stage_context(initial.params, world.is_root() ? launch.hardware.device : at::kMeta)),
      rounds_(collectives_, {.placement = launch.placement,
                             .device = launch.hardware.device,
                             .stage_names = spec.strategy.names(),
                             .on_master = [this](const Call& call, const Tensor& mean) {
                               const at::NoGradGuard no_grad;
                               nodes_.front().stage(call.stage).on_master(mean, call.step);
                             }}) {
  for (int id = launch.placement.first_node(world.rank()); id < launch.placement.first_node(world.rank() + 1);
       ++id) {
    nodes_.emplace_back(id, LocalNode::Host{spec, runner_, membership_, rounds_}, initial, context_);
  }
  context_.initial_params.reset();
}

// A node's stages start right after its backward pass, while its gradients are in the cache.
void Fleet::step(int64_t step, int64_t micro_batch) {
  rounds_.begin_step(step);
  membership_.advance_to(step);
  const std::vector<int> fetchers = membership_.fetchers();
  for (LocalNode& node : nodes_) {
    node.begin_step(step);
    if (std::ranges::binary_search(fetchers, node.id())) rounds_.start(node.id(), [&node] { node.rejoin(); });
  }
  rounds_.finish();
  for (LocalNode& node : nodes_) {
    if (!membership_.live()[node.id()]) continue;
    if (attention_) {
      node.compute(micro_batch);
    } else {
      attention_ = attention_used_in([&] { node.compute(micro_batch); });
    }
    rounds_.start(node.id(), [&node, this] { node.run_stages(0, stage_count_); });
  }
  rounds_.finish();
}

std::vector<std::vector<StepRecord>> Fleet::meet() {
  std::vector<std::vector<StepRecord>> own;
  own.reserve(nodes_.size());
  for (LocalNode& node : nodes_) own.push_back(node.log().take());
  rounds_.meet();
  std::vector<std::vector<StepRecord>> records;
  for (auto& of_rank : world_->all_gather(own)) std::ranges::move(of_rank, std::back_inserter(records));
  return records;
}

std::vector<Tensor> Fleet::own_params() const {
  std::vector<Tensor> params;
  params.reserve(nodes_.size());
  for (const LocalNode& node : nodes_) params.push_back(node.replica().params());
  return params;
}

ModelState Fleet::mean_model() {
  const auto count = static_cast<int>(membership_.live_nodes().size());
  const auto reduce = [&](Tensor ModelState::* field, int divisor) {
    std::vector<Tensor> parts;
    for (const LocalNode& node : nodes_) {
      const Tensor& own = node.replica().state().*field;
      if (membership_.live()[node.id()])
        parts.push_back(field == &ModelState::statistics ? own.nan_to_num(0, 0, 0) : own);
    }
    Tensor total = at::empty_like(nodes_.front().replica().state().*field);
    if (total.numel() == 0) return total;
    collectives_.sum(parts, count, divisor, total);
    return total;
  };
  // An infinite entry, as in a mask, stays as it is.
  const Tensor& statistics = nodes_.front().replica().state().statistics;
  return {reduce(&ModelState::params, count),
          at::where(statistics.isinf(), statistics, reduce(&ModelState::statistics, count)),
          reduce(&ModelState::counters, 1).div_(count, "floor")};
}

ModelState Fleet::model_of(int node) {
  const int host = placement_.rank_of(node);
  const bool is_here = host == world_->rank();
  ModelState model = nodes_[is_here ? node - nodes_.front().id() : 0].replica().state();
  for (Tensor* flat : {&model.params, &model.statistics, &model.counters}) {
    if (flat->numel() == 0) continue;
    if (!is_here) *flat = at::empty_like(*flat);
    collectives_.broadcast(*flat, host);
  }
  return model;
}

std::optional<ModelState> Fleet::common_model() {
  const ModelState first = model_of(membership_.live_nodes().front());
  const bool agree = std::ranges::all_of(nodes_, [&](const LocalNode& node) {
    return !membership_.live()[node.id()] || node.replica().state() == first;
  });
  return world_->all(agree) ? std::optional(first) : std::nullopt;
}

std::optional<int> Fleet::broken_node() const {
  std::optional<int> own;
  for (const LocalNode& node : nodes_) {
    if (own || !membership_.live()[node.id()]) continue;
    const auto [low, high] = at::aminmax(node.replica().params());
    if (!(low.isfinite() & high.isfinite()).item<bool>()) own = node.id();
  }
  for (const std::optional<int>& node : world_->all_gather(own)) {
    if (node) return node;
  }
  return std::nullopt;
}

}  // namespace skerry
