#include "models/gradient_watch.hpp"

#include <c10/util/ScopeExit.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/utils/lambda_post_hook.h>

#include <set>
#include <string_view>
#include <unordered_set>

namespace skerry {
namespace {

namespace autograd = torch::autograd;

// The nodes of the graph that add to `grads`. There are none if the graph has a function in Python, since
// that may run a backward pass of its own through any weight, as activation checkpointing does.
std::vector<autograd::AccumulateGrad*> accumulators_of(const Tensor& loss, const Tensor& grads) {
  std::vector<autograd::AccumulateGrad*> found;
  std::vector<autograd::Node*> open{loss.grad_fn().get()};
  std::unordered_set<autograd::Node*> seen{nullptr};
  while (!open.empty()) {
    autograd::Node* node = open.back();
    open.pop_back();
    if (!seen.insert(node).second) continue;
    if (std::string_view(typeid(*node).name()).find("PyNode") != std::string_view::npos) return {};
    auto* accumulator = dynamic_cast<autograd::AccumulateGrad*>(node);
    if (accumulator != nullptr && accumulator->variable.grad().defined() &&
        accumulator->variable.grad().is_alias_of(grads))
      found.push_back(accumulator);
    for (const autograd::Edge& edge : node->next_edges()) open.push_back(edge.function.get());
  }
  return found;
}

}  // namespace

// Autograd comes to a weight's node after all its uses, also where a fused kernel has added in place.
void backward_and_tell(const Tensor& loss, const Tensor& grads, const OnFinalGradients& on_final) {
  std::multiset<int64_t> open_ends{0};  // of the weights that are not done
  std::vector<std::pair<autograd::AccumulateGrad*, uintptr_t>> hooks;
  // A model that keeps its outputs also keeps these nodes.
  const auto remove_hooks = c10::make_scope_exit([&] {
    for (const auto& [node, hook] : hooks) node->del_post_hook(hook);
  });
  for (autograd::AccumulateGrad* node : accumulators_of(loss, grads)) {
    const Tensor& grad = node->variable.grad();
    const auto end = open_ends.insert(grad.storage_offset() - grads.storage_offset() + grad.numel());
    const auto tell = [&, end](const autograd::variable_list& outputs, const autograd::variable_list&) {
      open_ends.erase(end);
      on_final(*open_ends.rbegin());
      return outputs;
    };
    hooks.emplace_back(node, node->add_post_hook(std::make_unique<autograd::utils::LambdaPostHook>(tell)));
  }
  loss.backward();
}

}  // namespace skerry
