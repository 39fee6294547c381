#include "kernels/fused.hpp"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/custom_function.h>

#include <bit>
#include <optional>

#include "kernels/cpu/attention.hpp"
#include "kernels/cpu/matrix.hpp"
#include "kernels/cpu/rows.hpp"
#include "kernels/grad_sink.hpp"

namespace skerry {
namespace {

using Context = torch::autograd::AutogradContext;
using Grads = torch::autograd::variable_list;
using MaybeTensor = std::optional<Tensor>;
using torch::autograd::Function;

float* data(const Tensor& tensor) { return tensor.defined() ? tensor.data_ptr<float>() : nullptr; }
cpu::Extent extent(const Tensor& tensor) { return {tensor.numel() / tensor.size(-1), tensor.size(-1)}; }
cpu::Target target(const Tensor& tensor) { return {data(tensor), tensor.size(-1)}; }
cpu::Matrix matrix(const Tensor& tensor) { return target(tensor).matrix(); }

void save_dropout(Context* context, const Dropout& dropout) {
  context->saved_data["rate"] = dropout.rate;
  context->saved_data["key"] = std::bit_cast<int64_t>(dropout.key);
}

cpu::Mask saved_mask(Context* context) {
  return {context->saved_data["rate"].toDouble(), std::bit_cast<Key>(context->saved_data["key"].toInt())};
}

// The gradient from before dropout.
Tensor undo_dropout(Context* context, const Tensor& out_grad) {
  Tensor grad = out_grad.contiguous();
  const cpu::Mask mask = saved_mask(context);
  if (!mask.drops) return grad;
  Tensor masked = at::empty_like(grad);
  cpu::add_masked(extent(grad), nullptr, data(grad), mask, data(masked));
  return masked;
}

struct Embed : Function<Embed> {
  static Tensor forward(Context* context, const Tensor& tokens, const Tensor& token_table,
                        const Tensor& position_table, const Dropout& dropout) {
    context->save_for_backward({tokens, token_table, position_table});
    save_dropout(context, dropout);
    Tensor out = at::embedding(token_table, tokens).add_(position_table.narrow(0, 0, tokens.size(1)));
    if (dropout.rate > 0) cpu::add_masked(extent(out), nullptr, data(out), saved_mask(context), data(out));
    return out;
  }

  static Grads backward(Context* context, const Grads& out_grads) {
    const Grads saved = context->get_saved_variables();
    const Tensor grad = undo_dropout(context, out_grads[0]);
    const GradSink tokens(saved[1]);
    const GradSink positions(saved[2]);
    const auto [rows, width] = extent(grad);
    const auto* ids = saved[0].const_data_ptr<int64_t>();
    float* table = data(tokens.sum);
    const float* row = data(grad);
    for (int64_t i = 0; i < rows; ++i, row += width) {
      float* sum = table + ids[i] * width;
      std::transform(row, row + width, sum, sum, std::plus{});
    }
    cpu::add_column_sums({grad.size(0), grad.size(1) * width}, data(grad), data(positions.sum));
    return {{}, tokens.for_autograd, positions.for_autograd, {}};
  }
};

struct Normalize : Function<Normalize> {
  static Tensor forward(Context* context, const Tensor& x, const Tensor& weight, const MaybeTensor& bias) {
    const Tensor statistics = at::empty({extent(x).rows, 2});
    context->save_for_backward({x, weight, bias.value_or(Tensor()), statistics});
    Tensor out = at::empty_like(x);
    cpu::normalize({extent(x), data(x), data(weight), data(statistics)}, data(bias.value_or(Tensor())),
                   data(out));
    return out;
  }

  static Grads backward(Context* context, const Grads& out_grads) {
    const Grads saved = context->get_saved_variables();
    const Tensor& x = saved[0];
    const Tensor x_grad = at::empty_like(x);
    const GradSink weight(saved[1]);
    const GradSink bias(saved[2]);
    cpu::normalize_backward({extent(x), data(x), data(saved[1]), data(saved[3])},
                            data(out_grads[0].contiguous()), data(x_grad), data(weight.sum), data(bias.sum));
    return {x_grad, weight.for_autograd, bias.for_autograd};
  }
};

// What follows the product in a linear layer.
struct Finish {
  bool gelu = false;
  bool for_training = at::GradMode::is_enabled();
  Dropout dropout{};
};

struct Linear : Function<Linear> {
  static Tensor forward(Context* context, const Tensor& x, const Tensor& weight, const MaybeTensor& bias,
                        const MaybeTensor& residual, const Finish& finish) {
    std::vector<int64_t> shape = x.sizes().vec();
    shape.back() = weight.size(0);
    Tensor out = at::empty(shape);
    const Tensor slopes = finish.gelu && finish.for_training ? at::empty(shape) : Tensor();
    context->save_for_backward({x, weight, bias.value_or(Tensor()), slopes});
    context->saved_data["residual"] = residual.has_value();
    save_dropout(context, finish.dropout);

    const auto [rows, depth] = extent(x);
    cpu::gemm({rows,
               weight.size(0),
               depth,
               matrix(x),
               matrix(weight).transposed(),
               {data(bias.value_or(Tensor())), 0},
               target(out)});
    if (finish.gelu) cpu::gelu(extent(out), data(out), data(slopes));
    if (residual) {
      TORCH_CHECK(residual->sizes() == out.sizes(), "the residual is ", residual->sizes(),
                  " and the layer gives ", out.sizes());
      cpu::add_masked(extent(out), data(*residual), data(out), saved_mask(context), data(out));
    }
    return out;
  }

  static Grads backward(Context* context, const Grads& out_grads) {
    const Grads saved = context->get_saved_variables();
    const Tensor& x = saved[0];
    const Tensor grad =
        saved[3].defined() ? saved[3].mul_(out_grads[0]) : undo_dropout(context, out_grads[0]);
    const Tensor x_grad = at::empty_like(x);
    const GradSink weight(saved[1]);
    const GradSink bias(saved[2]);
    const auto [rows, inputs] = extent(x);
    const int64_t outputs = grad.size(-1);
    if (bias.sum.defined()) cpu::add_column_sums(extent(grad), data(grad), data(bias.sum));
    cpu::gemm({outputs, inputs, rows, matrix(grad).transposed(), matrix(x), matrix(weight.sum),
               target(weight.sum)});
    cpu::gemm({rows, inputs, outputs, matrix(grad), matrix(saved[1]), {}, target(x_grad)});
    return {x_grad,
            weight.for_autograd,
            bias.for_autograd,
            context->saved_data["residual"].toBool() ? out_grads[0] : Tensor(),
            {}};
  }
};

struct Attend : Function<Attend> {
  static cpu::Attention describe(Context* context, const Tensor& qkv, const Tensor& out,
                                 const Tensor& log_sums) {
    const int64_t heads = log_sums.size(1);
    return {qkv.size(0),         qkv.size(1), heads,     out.size(2) / heads,
            saved_mask(context), data(qkv),   data(out), data(log_sums)};
  }

  static Tensor forward(Context* context, const Tensor& qkv, int64_t heads, const Dropout& dropout) {
    Tensor out = at::empty({qkv.size(0), qkv.size(1), qkv.size(2) / 3});
    const Tensor log_sums = at::empty({qkv.size(0), heads, qkv.size(1)});
    context->save_for_backward({qkv, out, log_sums});
    save_dropout(context, dropout);
    cpu::attend(describe(context, qkv, out, log_sums));
    return out;
  }

  static Grads backward(Context* context, const Grads& out_grads) {
    const Grads saved = context->get_saved_variables();
    const Tensor qkv_grad = at::empty_like(saved[0]);
    cpu::attend_backward(describe(context, saved[0], saved[1], saved[2]), data(out_grads[0].contiguous()),
                         data(qkv_grad));
    return {qkv_grad, {}, {}};
  }
};

// Holds the logits of a few rows at a time, and takes the gradients while it has them.
struct CrossEntropy : Function<CrossEntropy> {
  static Tensor forward(Context* context, const Tensor& x, const Tensor& weight, const Tensor& targets,
                        bool for_training) {
    constexpr int64_t most_rows = 256;
    const auto [rows, width] = extent(x);
    const int64_t vocab = weight.size(0);
    const Tensor logits = at::empty({std::min(rows, most_rows), vocab});
    const Tensor x_grad = for_training ? at::empty_like(x) : Tensor();
    const Tensor weight_grad = for_training ? at::empty_like(weight) : Tensor();
    context->save_for_backward({weight, x_grad, weight_grad});

    double total = 0;
    for (int64_t first = 0; first < rows; first += most_rows) {
      const int64_t count = std::min(most_rows, rows - first);
      const cpu::Matrix inputs = matrix(x).from(first, 0);
      cpu::gemm({count, vocab, width, inputs, matrix(weight).transposed(), {}, target(logits)});
      total += cpu::cross_entropy({count, vocab}, data(logits), targets.const_data_ptr<int64_t>() + first,
                                  1 / static_cast<float>(rows));
      if (!for_training) continue;
      cpu::gemm({count, width, vocab, matrix(logits), matrix(weight), {}, target(x_grad).from(first, 0)});
      cpu::gemm({vocab, width, count, matrix(logits).transposed(), inputs,
                 first == 0 ? cpu::Matrix{} : matrix(weight_grad), target(weight_grad)});
    }
    return at::full({}, total / static_cast<double>(rows), at::kFloat);
  }

  static Grads backward(Context* context, const Grads& out_grads) {
    const Grads saved = context->get_saved_variables();
    const GradSink weight(saved[0]);
    weight.sum.add_(saved[2], out_grads[0].item());
    return {saved[1].mul_(out_grads[0]), weight.for_autograd, {}, {}};
  }
};

MaybeTensor maybe(const Tensor& tensor) {
  return tensor.defined() ? MaybeTensor(tensor.contiguous()) : std::nullopt;
}

// The kernels work on raw memory, so shapes are checked here.
void check_layer(const Tensor& x, const Affine& layer, int64_t dimensions) {
  TORCH_CHECK(x.numel() > 0 && layer.weight.dim() == dimensions && layer.weight.size(-1) == x.size(-1) &&
                  (!layer.bias.defined() || layer.bias.numel() == layer.weight.size(0)),
              "a layer with the weight ", layer.weight.sizes(), " does not fit its bias or the input ",
              x.sizes());
}

Tensor apply_linear(const Tensor& x, const Affine& layer, const Tensor& residual, const Finish& finish) {
  check_layer(x, layer, 2);
  return Linear::apply(x.contiguous(), layer.weight.contiguous(), maybe(layer.bias), maybe(residual), finish);
}

class FusedKernels final : public Kernels {
 public:
  Tensor embed(const Tensor& tokens, const Tensor& token_table, const Tensor& position_table,
               const Dropout& dropout) const override {
    TORCH_CHECK(tokens.dim() == 2 && token_table.sizes().slice(1) == position_table.sizes().slice(1),
                "embed needs tokens of [batch, time] and tables of one width");
    return Embed::apply(tokens.contiguous(), token_table.contiguous(), position_table.contiguous(), dropout);
  }

  Tensor layer_norm(const Tensor& x, const Affine& layer) const override {
    check_layer(x, layer, 1);
    return Normalize::apply(x.contiguous(), layer.weight.contiguous(), maybe(layer.bias));
  }

  Tensor linear(const Tensor& x, const Affine& layer) const override {
    return apply_linear(x, layer, {}, {});
  }

  Tensor add_linear(const Tensor& residual, const Tensor& x, const Affine& layer,
                    const Dropout& dropout) const override {
    return apply_linear(x, layer, residual, {.dropout = dropout});
  }

  Tensor linear_gelu(const Tensor& x, const Affine& layer) const override {
    return apply_linear(x, layer, {}, {.gelu = true});
  }

  Tensor attention(const Tensor& qkv, int64_t heads, const Dropout& dropout) const override {
    TORCH_CHECK(qkv.dim() == 3 && heads > 0 && qkv.size(2) % (3 * heads) == 0, "cannot split ", qkv.sizes(),
                " into 3 x ", heads, " heads");
    RECORD_FUNCTION("skerry::attention", std::vector<c10::IValue>());  // for attention_used_in()
    return Attend::apply(qkv.contiguous(), heads, dropout);
  }

  Tensor linear_cross_entropy(const Tensor& x, const Tensor& weight, const Tensor& targets) const override {
    check_layer(x, {weight, {}}, 2);
    const auto [low, high] = at::aminmax(targets);
    TORCH_CHECK(targets.numel() == extent(x).rows && low.item<int64_t>() >= 0 &&
                    high.item<int64_t>() < weight.size(0),
                "cross-entropy needs one target from 0 to ", weight.size(0) - 1, " for each position");
    return CrossEntropy::apply(x.contiguous(), weight.contiguous(), targets.contiguous(),
                               at::GradMode::is_enabled());
  }

  Tensor norm(const Tensor& flat) const override {
    return at::full({}, std::sqrt(cpu::sum_of_squares(data(flat.contiguous()), flat.numel())), at::kDouble)
        .to(at::kFloat);
  }
};

}  // namespace

const Kernels& fused_kernels() {
  static const FusedKernels kernels;
  return kernels;
}

}  // namespace skerry
