// The forward and backward passes of the fused kernels. They take dense float32 tensors whose shapes fit.
#pragma once

#include <algorithm>
#include <bit>
#include <functional>
#include <optional>

#include "kernels/autograd.hpp"
#include "kernels/cpu/attention.hpp"
#include "kernels/cpu/matrix.hpp"
#include "kernels/cpu/rows.hpp"
#include "kernels/fused.hpp"
#include "kernels/product.hpp"

namespace skerry::fused {

using MaybeTensor = std::optional<Tensor>;
using torch::autograd::Function;

inline cpu::Extent extent(const Tensor& tensor) {
  return {tensor.numel() / tensor.size(-1), tensor.size(-1)};
}
inline cpu::Target target(const Tensor& tensor) { return {data(tensor), tensor.size(-1)}; }
inline cpu::Matrix matrix(const Tensor& tensor) { return target(tensor).matrix(); }

// The mask has `rows` rows in this pass.
inline void save_dropout(Context* context, const Dropout& dropout, int64_t rows) {
  if (dropout.rate == 0) return;
  context->saved_data["rate"] = dropout.rate;
  context->saved_data["key"] = std::bit_cast<int64_t>(dropout.key);
  context->saved_data["first row"] = rows * dropout.portion.first / dropout.portion.count;
}

inline cpu::Mask saved_mask(Context* context) {
  auto& saved = context->saved_data;
  if (saved.count("rate") == 0) return {0, Key(0)};
  return {saved["rate"].toDouble(), std::bit_cast<Key>(saved["key"].toInt()), saved["first row"].toInt()};
}

// The gradient from before dropout.
inline Tensor undo_dropout(Context* context, const Tensor& out_grad) {
  Tensor grad = out_grad.contiguous();
  const cpu::Mask mask = saved_mask(context);
  if (!mask.drops) return grad;
  Tensor masked = at::empty_like(grad);
  cpu::add_masked(extent(grad), nullptr, data(grad), mask, data(masked));
  return masked;
}

inline void add_to_rows(const Tensor& table, const Tensor& tokens, const Tensor& rows, int64_t skipped = -1) {
  const auto [count, width] = extent(rows);
  const auto* ids = tokens.const_data_ptr<int64_t>();
  float* sums = data(table);
  const float* row = data(rows);
  for (int64_t i = 0; i < count; ++i, row += width) {
    float* sum = sums + ids[i] * width;
    if (ids[i] != skipped) std::transform(row, row + width, sum, sum, std::plus{});
  }
}

struct LookUp : Function<LookUp> {
  static Tensor forward(Context* context, const Tensor& tokens, const Tensor& table, int64_t padding) {
    context->save_for_backward({tokens, table});
    context->saved_data["padding"] = padding;
    return at::embedding(table, tokens);
  }

  static Grads backward(Context* context, const Grads& out_grads) {
    const Grads saved = context->get_saved_variables();
    const GradSink table(saved[1]);
    add_to_rows(table.sum, saved[0], out_grads[0].contiguous(), context->saved_data["padding"].toInt());
    return {{}, table.for_autograd, {}};
  }
};

struct Embed : Function<Embed> {
  static Tensor forward(Context* context, const Tensor& tokens, const Tensor& token_table,
                        const Tensor& position_table, const Dropout& dropout) {
    context->save_for_backward({tokens, token_table, position_table});
    save_dropout(context, dropout, tokens.numel());
    Tensor out = at::embedding(token_table, tokens).add_(position_table.narrow(0, 0, tokens.size(1)));
    if (dropout.rate > 0) cpu::add_masked(extent(out), nullptr, data(out), saved_mask(context), data(out));
    return out;
  }

  static Grads backward(Context* context, const Grads& out_grads) {
    const Grads saved = context->get_saved_variables();
    const Tensor grad = undo_dropout(context, out_grads[0]);
    const GradSink tokens(saved[1]);
    const GradSink positions(saved[2]);
    add_to_rows(tokens.sum, saved[0], grad);
    cpu::add_column_sums({grad.size(0), grad.size(1) * grad.size(2)}, data(grad), data(positions.sum));
    return {{}, tokens.for_autograd, positions.for_autograd, {}};
  }
};

struct Normalize : Function<Normalize> {
  static Tensor forward(Context* context, const Tensor& x, const Tensor& weight, const MaybeTensor& bias,
                        double epsilon, bool centres) {
    context->saved_data["centres"] = centres;
    const Tensor statistics = at::empty({extent(x).rows, 2});
    context->save_for_backward({x, weight, bias.value_or(Tensor()), statistics});
    Tensor out = at::empty_like(x);
    cpu::normalize({extent(x), data(x), data(weight), data(statistics), static_cast<float>(epsilon), centres},
                   data(bias.value_or(Tensor())), data(out));
    return out;
  }

  static Grads backward(Context* context, const Grads& out_grads) {
    const Grads saved = context->get_saved_variables();
    const Tensor& x = saved[0];
    const Tensor x_grad = at::empty_like(x);
    const GradSink weight(saved[1]);
    const GradSink bias(saved[2]);
    const bool centres = context->saved_data["centres"].toBool();
    cpu::normalize_backward({extent(x), data(x), data(saved[1]), data(saved[3]), /*epsilon=*/0, centres},
                            data(out_grads[0].contiguous()), data(x_grad), data(weight.sum), data(bias.sum));
    return {x_grad, weight.for_autograd, bias.for_autograd, {}, {}};
  }
};

struct Gate : Function<Gate> {
  static Tensor forward(Context* context, const Tensor& gate, const Tensor& x) {
    context->save_for_backward({gate, x});
    Tensor out = at::empty_like(x);
    cpu::gate(extent(x), data(gate), data(x), data(out));
    return out;
  }

  static Grads backward(Context* context, const Grads& out_grads) {
    const Grads saved = context->get_saved_variables();
    Grads grads{at::empty_like(saved[0]), at::empty_like(saved[1])};
    cpu::gate_backward(extent(saved[1]), data(saved[0]), data(saved[1]), data(out_grads[0].contiguous()),
                       data(grads[0]), data(grads[1]));
    return grads;
  }
};

struct Rotate : Function<Rotate> {
  static Tensor turn(const Tensor& x, const Tensor& cosines, const Tensor& sines, float direction) {
    Tensor out = at::empty_like(x);
    cpu::rotate(extent(x), {cosines.size(0), cosines.size(1), data(cosines), data(sines), direction}, data(x),
                data(out));
    return out;
  }

  static Tensor forward(Context* context, const Tensor& x, const Tensor& cosines, const Tensor& sines) {
    context->save_for_backward({cosines, sines});
    return turn(x, cosines, sines, 1);
  }

  static Grads backward(Context* context, const Grads& out_grads) {
    const Grads saved = context->get_saved_variables();
    return {turn(out_grads[0].contiguous(), saved[0], saved[1], -1), {}, {}};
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
                        const MaybeTensor& residual, const Finish& finish, bool in_bf16) {
    std::vector<int64_t> shape = x.sizes().vec();
    shape.back() = weight.size(0);
    Tensor out = at::empty(shape);
    const Tensor slopes = finish.gelu && finish.for_training ? at::empty(shape) : Tensor();
    context->save_for_backward({x, weight, bias.value_or(Tensor()), slopes});
    context->saved_data["residual"] = residual.has_value();
    context->saved_data["bf16"] = in_bf16;
    save_dropout(context, finish.dropout, extent(x).rows);

    const auto [rows, depth] = extent(x);
    multiply({rows,
              weight.size(0),
              depth,
              matrix(x),
              matrix(weight).transposed(),
              {data(bias.value_or(Tensor())), 0},
              target(out),
              in_bf16});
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
    const Tensor grad = saved[3].defined() ? saved[3] : undo_dropout(context, out_grads[0]);
    const Tensor x_grad = at::empty_like(x);
    const GradSink weight(saved[1]);
    const GradSink bias(saved[2]);
    const auto [rows, inputs] = extent(x);
    const int64_t outputs = grad.size(-1);
    const bool in_bf16 = context->saved_data["bf16"].toBool();
    if (saved[3].defined()) {
      cpu::gelu_backward(extent(grad), data(out_grads[0].contiguous()), data(grad), data(bias.sum));
      grad.unsafeGetTensorImpl()->bump_version();  // so that autograd refuses a second backward pass
    } else if (bias.sum.defined()) {
      cpu::add_column_sums(extent(grad), data(grad), data(bias.sum));
    }
    multiply({outputs, inputs, rows, matrix(grad).transposed(), matrix(x), matrix(weight.sum),
              target(weight.sum), in_bf16});
    multiply({rows, inputs, outputs, matrix(grad), matrix(saved[1]), {}, target(x_grad), in_bf16});
    return {x_grad,
            weight.for_autograd,
            bias.for_autograd,
            context->saved_data["residual"].toBool() ? out_grads[0] : Tensor(),
            {},
            {}};
  }
};

// Its inputs are queries, keys and values, or one tensor that has them side by side.
struct Attend : Function<Attend> {
  static cpu::AttentionParts parts(at::TensorList tensors) {
    const cpu::Target first = target(tensors[0]);
    if (tensors.size() > 1) return {first, target(tensors[1]), target(tensors[2])};
    const int64_t width = first.row_stride / 3;
    return {first, first.from(0, width), first.from(0, 2 * width)};
  }

  static cpu::Attention describe(Context* context, at::TensorList inputs, const Tensor& out,
                                 const Tensor& log_sums) {
    const int64_t heads = log_sums.size(1);
    const int64_t size = out.size(2) / heads;
    return {.batch = out.size(0),
            .time = out.size(1),
            .heads = heads,
            .key_heads = inputs.size() > 1 ? inputs[1].size(2) / size : heads,
            .head_size = size,
            .window = context->saved_data["window"].toInt(),
            .mask = saved_mask(context),
            .inputs = parts(inputs),
            .out = data(out),
            .log_sums = data(log_sums)};
  }

  static Tensor forward(Context* context, at::TensorList inputs, int64_t heads, const Dropout& dropout,
                        int64_t window) {
    const auto shape = inputs[0].sizes();
    context->saved_data["window"] = window > 0 ? std::min(window, shape[1]) : shape[1];
    Tensor out = at::empty({shape[0], shape[1], inputs.size() > 1 ? shape[2] : shape[2] / 3});
    const Tensor log_sums = at::empty({shape[0], heads, shape[1]});
    Grads saved{out, log_sums};
    saved.insert(saved.end(), inputs.begin(), inputs.end());
    context->save_for_backward(saved);
    save_dropout(context, dropout, log_sums.numel());
    cpu::attend(describe(context, inputs, out, log_sums));
    return out;
  }

  static Grads backward(Context* context, const Grads& out_grads) {
    const Grads saved = context->get_saved_variables();
    const at::TensorList inputs = at::TensorList(saved).slice(2);
    Grads grads;
    for (const Tensor& input : inputs) grads.push_back(at::empty_like(input));
    cpu::attend_backward(describe(context, inputs, saved[0], saved[1]), data(out_grads[0].contiguous()),
                         parts(grads));
    grads.resize(grads.size() + 3);
    return grads;
  }
};

// Holds the logits of a few rows at a time, and takes the gradients while it has them.
struct CrossEntropy : Function<CrossEntropy> {
  static Tensor forward(Context* context, const Tensor& x, const Tensor& weight, const Tensor& targets,
                        int64_t scored, bool for_training, bool in_bf16) {
    const auto [rows, width] = extent(x);
    const int64_t vocab = weight.size(0);
    const Tensor logits = at::empty({std::min(rows, most_logit_rows), vocab});
    const Tensor x_grad = for_training ? at::empty_like(x) : Tensor();
    const Tensor weight_grad = for_training ? at::empty_like(weight) : Tensor();
    context->save_for_backward({weight, x_grad, weight_grad});

    double total = 0;
    for (int64_t first = 0; first < rows; first += most_logit_rows) {
      const int64_t count = std::min(most_logit_rows, rows - first);
      const cpu::Matrix inputs = matrix(x).from(first, 0);
      multiply({count, vocab, width, inputs, matrix(weight).transposed(), {}, target(logits), in_bf16});
      total += cpu::cross_entropy({count, vocab}, data(logits), targets.const_data_ptr<int64_t>() + first,
                                  1 / static_cast<float>(scored));
      if (!for_training) continue;
      multiply(
          {count, width, vocab, matrix(logits), matrix(weight), {}, target(x_grad).from(first, 0), in_bf16});
      multiply({vocab, width, count, matrix(logits).transposed(), inputs,
                first == 0 ? cpu::Matrix{} : matrix(weight_grad), target(weight_grad), in_bf16});
    }
    return at::full({}, total / static_cast<double>(scored), at::kFloat);
  }

  static Grads backward(Context* context, const Grads& out_grads) {
    const Grads saved = context->get_saved_variables();
    const GradSink weight(saved[0]);
    weight.sum.add_(saved[2], out_grads[0].item());
    return {saved[1].mul_(out_grads[0]), weight.for_autograd, {}, {}, {}, {}};
  }
};

}  // namespace skerry::fused
