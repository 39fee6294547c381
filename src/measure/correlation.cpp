#include "measure/correlation.hpp"

#include <algorithm>
#include <cmath>
#include <functional>

#include "skerry/device.hpp"

namespace skerry {
namespace {

// For a [nodes, columns] block: the products of its rows, then the rows' sums, then their squared
// distances from the mean row. All three add up over blocks.
Tensor moments(const Tensor& block) {
  const Tensor x = block.to(at::kDouble);
  return at::cat({at::mm(x, x.t()), x.sum(1).unsqueeze(0), (x - x.mean(0)).square_().sum(1).unsqueeze(0)});
}

// Deals out the next columns of all nodes' weights, `width` to each rank, and returns this rank's block.
Tensor deal_block(Collectives& collectives, const Placement& placement, const std::vector<Tensor>& own_params,
                  int64_t start, int64_t width) {
  const World& world = collectives.world();
  const auto columns_of = [&](const Tensor& params, int rank) {
    return params.slice(0, start + rank * width, start + (rank + 1) * width);
  };
  const int64_t own_width = columns_of(own_params.front(), world.rank()).numel();
  std::vector<Tensor> pieces;
  std::vector<int> send_counts;
  std::vector<int> receive_counts;
  for (int rank = 0; rank < world.size(); ++rank) {
    for (const Tensor& params : own_params) pieces.push_back(columns_of(params, rank));
    send_counts.push_back(static_cast<int>(pieces.back().numel() * std::ssize(own_params)));
    receive_counts.push_back(static_cast<int>(own_width * placement.node_count(rank)));
  }
  return collectives.all_to_all(at::cat(pieces), send_counts, receive_counts)
      .view({placement.nodes(), own_width});
}

std::vector<double> to_vector(const Tensor& values) {
  return {values.const_data_ptr<double>(), values.const_data_ptr<double>() + values.numel()};
}

// Spreads the live nodes' results over all nodes.
std::vector<double> spread(const Tensor& values, const std::vector<int>& live, int nodes) {
  const Tensor rows = at::tensor(live, at::kLong);
  if (values.dim() == 1) return to_vector(at::full({nodes}, NAN, at::kDouble).index_copy_(0, rows, values));
  return to_vector(at::full({nodes, nodes}, NAN, at::kDouble).index_put_({rows.unsqueeze(1), rows}, values));
}

// Adds up what `measure` makes of each [live nodes, columns] block of the weights. Rank 0 gets the sum.
Tensor sum_over_blocks(Collectives& collectives, const Placement& placement,
                       const std::vector<Tensor>& own_params, const std::vector<int>& live,
                       std::optional<int64_t> block_values,
                       const std::function<Tensor(const Tensor&)>& measure) {
  const World& world = collectives.world();
  const at::Device device = own_params.front().device();
  std::vector<int> places = live;
  for (int& node : places) node = placement.place_of(node);
  const Tensor rows = upload(at::tensor(places, at::kLong), device);
  // A CPU's blocks should fit its cache, and a GPU's should be worth a launch.
  const int64_t usual_values = int64_t{1} << (device.is_cpu() ? 20U : 23U);
  const int64_t width = std::max<int64_t>(block_values.value_or(usual_values) / placement.nodes(), 1);

  // With exact sums, rank 0 adds the blocks in their order, which does not depend on the rank count.
  // Otherwise each rank adds its own first, so that rank 0 gets one result from each and not one for every
  // block.
  const bool adds_in_order = collectives.is_exact() && world.size() > 1;
  Tensor total;
  const auto add = [&](const Tensor& term) {
    if (!total.defined()) total = at::zeros_like(term);
    total.add_(term);
  };
  const auto add_on_root = [&](const Tensor& own) {
    if (!total.defined()) total = at::zeros(own.sizes(), at::kDouble);
    for (const Tensor& block : collectives.gather_on_root(own).unbind()) total.add_(block.view_as(total));
  };
  for (int64_t start = 0; start < own_params.front().numel(); start += width * world.size()) {
    const Tensor own =
        measure(deal_block(collectives, placement, own_params, start, width).index_select(0, rows));
    adds_in_order ? add_on_root(own) : add(own);
  }
  if (!adds_in_order && world.size() > 1) add_on_root(std::exchange(total, {}));
  return total.cpu();
}

}  // namespace

Correlation correlate(Collectives& collectives, const Placement& placement,
                      const std::vector<Tensor>& own_params, const std::vector<int>& live,
                      std::optional<int64_t> block_values) {
  const Tensor total = sum_over_blocks(collectives, placement, own_params, live, block_values, moments);
  if (!collectives.world().is_root()) return {};

  const auto nodes = std::ssize(live);
  const Tensor sums = total[nodes];
  const Tensor products = total.narrow(0, 0, nodes);
  const Tensor covariance =
      (products + products.t()) / 2 - at::outer(sums, sums) / own_params.front().numel();
  const Tensor variances = covariance.diagonal();
  const Tensor matrix = (covariance / at::outer(variances, variances).sqrt()).clamp(-1, 1).contiguous();
  return {.matrix = spread(matrix, live, placement.nodes()),
          .mean = ((matrix.sum() - matrix.trace()) / (nodes * (nodes - 1))).item<double>(),
          .drift = spread(total[nodes + 1].sqrt(), live, placement.nodes())};
}

// With each node's weights centred and scaled to a unit vector, the correlations are the vectors' products.
// All of those add up to the squared length of the vectors' sum.
Correlation correlate_on_average(Collectives& collectives, const Placement& placement,
                                 const std::vector<Tensor>& own_params, const std::vector<int>& live) {
  const auto over_blocks = [&](const std::function<Tensor(const Tensor&)>& measure) {
    const Tensor total = sum_over_blocks(collectives, placement, own_params, live, std::nullopt,
                                         [&](const Tensor& block) { return measure(block.to(at::kDouble)); });
    collectives.broadcast(total, 0);
    return total;
  };
  const Tensor sums = over_blocks([](const Tensor& x) {
    return at::stack({x.sum(1), x.square().sum(1), (x - x.mean(0)).square_().sum(1)});
  });
  const at::Device device = own_params.front().device();
  const Tensor means = sums[0] / own_params.front().numel();
  const Tensor centres = upload(means.unsqueeze(1), device);
  const Tensor lengths = upload((sums[1] - means * sums[0]).sqrt().unsqueeze(1), device);
  const Tensor all_products = over_blocks(
      [&](const Tensor& x) { return (x - centres).div_(lengths).sum(0).square_().sum().unsqueeze(0); });
  const auto nodes = static_cast<double>(live.size());
  return {.matrix = {},
          .mean = nodes > 1
                      ? std::clamp((all_products.item<double>() - nodes) / (nodes * (nodes - 1)), -1.0, 1.0)
                      : NAN,
          .drift = spread(sums[2].sqrt(), live, placement.nodes())};
}

Correlation correlate_equals(const Tensor& params, const std::vector<int>& live, int nodes,
                             bool with_matrix) {
  const auto [low, high] = at::aminmax(params);
  const double each = ((high > low) & (high - low).isfinite()).item<bool>() ? 1 : NAN;
  const auto count = std::ssize(live);
  return {.matrix = with_matrix ? spread(at::full({count, count}, each, at::kDouble), live, nodes)
                                : std::vector<double>(),
          .mean = count > 1 ? each : NAN,
          .drift = spread(at::zeros({count}, at::kDouble), live, nodes)};
}

}  // namespace skerry
