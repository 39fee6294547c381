#include <algorithm>
#include <cmath>
#include <set>

#include "base/strings.hpp"
#include "base/units.hpp"
#include "models/parametrisation.hpp"
#include "models/rotary.hpp"
#include "models/transformer.hpp"

namespace skerry {
namespace {

struct LlamaShape {
  int64_t layers;
  int64_t heads;
  int64_t kv_heads;
  int64_t width;
  int64_t hidden;
  int64_t head_size = 0;
};

// The two largest are OpenDiLoCo's (Jaghouar et al. 2024, arXiv 2407.07852).
LlamaShape read_preset(const Section& options) {
  const std::vector<std::string> names{"llama-tiny", "llama-20m", "llama-60m", "llama-150m", "llama-1b"};
  const std::vector<LlamaShape> shapes{{4, 4, 4, 128, 352},
                                       {6, 8, 8, 512, 1408},
                                       {8, 12, 12, 768, 2048},
                                       {12, 16, 16, 1024, 2688},
                                       {22, 32, 4, 2048, 5632}};
  const std::string name =
      options.choice("preset", names[0], names, "sets layers, heads, kv-heads, width and hidden");
  return shapes.at(std::ranges::find(names, name) - names.begin());
}

// Where the user changes a preset's heads or width, its key heads and its hidden layer follow.
LlamaShape read_llama_shape(const Section& options) {
  const LlamaShape preset = read_preset(options);
  LlamaShape shape = preset;
  PresetSizes sizes(options);
  shape.layers = sizes.read("layers", "transformer blocks", preset.layers, 4096);
  shape.heads = sizes.read("heads", "attention heads", preset.heads, 4096);
  shape.width = sizes.read("width", "size of the residual stream", preset.width, 1e6);
  shape.kv_heads = sizes.read("kv-heads", "heads of keys and values, which the query heads share",
                              preset.kv_heads == preset.heads ? shape.heads : preset.kv_heads, 4096);
  shape.hidden =
      sizes.read("hidden", "size of the SwiGLU layer", preset.hidden * shape.width / preset.width, 1e7);
  sizes.finish();
  const auto head_size = options.integer_or(
      "head-size", "auto", "the size of an attention head; auto is the width divided by the heads",
      Range::between(2, 1e6));
  if (!head_size && shape.width % (2 * shape.heads) != 0)
    options.refuse("width",
                   concat("must be a multiple of twice model.heads (", shape.heads, "), got ", shape.width));
  shape.head_size = options.resolve("head-size", head_size.value_or(shape.width / shape.heads));
  if (shape.head_size % 2 != 0)
    options.refuse("head-size",
                   concat("must be even, since rotary positions turn pairs; got ", shape.head_size));
  if (shape.heads % shape.kv_heads != 0)
    options.refuse("kv-heads", concat("must divide model.heads (", shape.heads, "), got ", shape.kv_heads));
  return shape;
}

// The sliding window of each layer, with 0 for none.
std::vector<int64_t> read_windows(const Section& options, int64_t layers, int64_t context) {
  const auto window = options.integer_or(
      "window", "none", "a sliding window: the most tokens that a token attends to, itself included",
      Range::at_least(1));
  const std::string chosen = keyword(
      options.text("window-layers", "all", "the layers that have the window, counted from 0, such as 1,3"));
  options.used_only_if({"window-layers"}, {window.has_value(), options.key("window"), "is set"});
  options.used_only_if({"window"}, {window < context, options.key("context"), "is longer than the window"});

  std::set<int64_t> numbers;
  for (const std::string& item : chosen == "all" ? std::vector<std::string>() : split(chosen, ','))
    numbers.insert(parse_integer(item).value_or(-1));
  if (chosen != "all" && (numbers.empty() || *numbers.begin() < 0 || *numbers.rbegin() >= layers))
    options.refuse("window-layers",
                   concat("must be all, or list layers from 0 to ", layers - 1, "; got '", chosen, "'"));
  const bool is_all = chosen == "all" || std::ssize(numbers) == layers;
  options.resolve("window-layers", is_all ? "all" : join(numbers, ","));
  std::vector<int64_t> windows(layers, is_all ? window.value_or(0) : 0);
  for (const int64_t layer : numbers) windows[layer] = window.value_or(0);
  return windows;
}

// Older files hold their rotary frequencies, and those of a model with no head lack the prefix.
void adapt_saved(SavedModel& saved) {
  std::map<std::string, Tensor> adapted;
  for (const auto& [name, tensor] : saved.tensors) {
    const bool is_bare =
        name.starts_with("layers.") || name == "embed_tokens.weight" || name == "norm.weight";
    if (!name.ends_with("rotary_emb.inv_freq")) adapted[is_bare ? "model." + name : name] = tensor;
  }
  saved.tensors = adapted;
}

// Llama (Touvron et al. 2023, arXiv 2302.13971). Weights carry transformers' names.
// Mistral adds a sliding window, Qwen2 biases for queries, keys and values, and Qwen3 a norm of each head's
// queries and keys.
//   x += o(attention(norm x));  x += down(silu(gate y) * up y), with y = norm x
class Llama final : public Model {
 public:
  explicit Llama(ModelSetup& setup)
      : shape_(read_llama_shape(setup.options())),
        data_(setup.data()),
        rotary_(setup.options(), shape_.head_size),
        epsilon_(setup.options().real("norm-eps", 1e-5, "added under RMSNorm's root", Range::positive())),
        is_tied_(setup.options().flag("tie", false, "the output layer is the token embedding")),
        dropout_(
            setup.options().real("dropout", 0, "dropout rate of the attention weights", Range::below_one())),
        padding_(setup.options()
                     .integer_or("pad-token", "none", "an id whose embedding gets no gradient as an input",
                                 Range::at_least(0))
                     .value_or(-1)),
        activation_(setup.options().choice("activation", "silu",
                                           {"silu", "gelu", "gelu-tanh", "relu", "relu2"},
                                           "of the MLP's gate; relu2 is the square of ReLU")),
        has_head_norms_(
            setup.options().flag("qk-norm", false, "RMSNorm of each head's queries and keys, as in Qwen3")),
        scales_(setup.options(), shape_.width, shape_.layers, shape_.head_size) {
    const Section& options = setup.options();
    const std::string attention_bias =
        options.choice("attention-bias", "none", {"none", "qkv", "all"},
                       "the projections of attention that have biases; Qwen2 has qkv");
    const bool has_mlp_bias = options.flag("mlp-bias", false, "biases in the MLP");
    const std::vector<int64_t> windows = read_windows(options, shape_.layers, data_.context);
    require_tokens(data_, "llama");
    if (padding_ >= data_.vocab)
      setup.options().refuse("pad-token",
                             concat("must be below model.vocab (", data_.vocab, "), got ", padding_));
    adapt_saved(setup.saved());

    const int64_t width = shape_.width;
    const int64_t query_width = shape_.heads * shape_.head_size;
    const int64_t key_width = shape_.kv_heads * shape_.head_size;
    const auto add = [&](const std::string& name, const std::vector<int64_t>& shape,
                         int block = Slot::no_block) {
      const std::string prefix = block == Slot::no_block ? "" : concat("model.layers.", block, ".");
      const Init matrix = block == Slot::no_block ? normal_init(0.02) : scales_.matrix_init(0.02);
      return scales_.declare(setup, prefix + name + ".weight", shape,
                             shape.size() == 1 ? constant_init(1) : matrix, block);
    };
    tokens_ = add("model.embed_tokens", {data_.vocab, width});
    for (int i = 0; i < shape_.layers; ++i) {
      const auto linear = [&](const char* name, int64_t outputs, int64_t inputs, bool has_bias) {
        return Layer{add(name, {outputs, inputs}, i),
                     has_bias ? scales_.declare(setup, concat("model.layers.", i, ".", name, ".bias"),
                                                {outputs}, constant_init(0), i)
                              : Weight{}};
      };
      const auto head_norm = [&](const char* name) {
        return has_head_norms_ ? add(name, {shape_.head_size}, i) : Weight{};
      };
      blocks_.push_back({.attention_norm = add("input_layernorm", {width}, i),
                         .query = linear("self_attn.q_proj", query_width, width, attention_bias != "none"),
                         .key = linear("self_attn.k_proj", key_width, width, attention_bias != "none"),
                         .value = linear("self_attn.v_proj", key_width, width, attention_bias != "none"),
                         .merge = linear("self_attn.o_proj", width, query_width, attention_bias == "all"),
                         .query_norm = head_norm("self_attn.q_norm"),
                         .key_norm = head_norm("self_attn.k_norm"),
                         .mlp_norm = add("post_attention_layernorm", {width}, i),
                         .gate = linear("mlp.gate_proj", shape_.hidden, width, has_mlp_bias),
                         .up = linear("mlp.up_proj", shape_.hidden, width, has_mlp_bias),
                         .down = linear("mlp.down_proj", width, shape_.hidden, has_mlp_bias),
                         .window = windows[i]});
    }
    final_norm_ = add("model.norm", {width});
    head_ = is_tied_ ? tokens_ : add("lm_head", {data_.vocab, width});
    if (is_tied_) setup.tie("lm_head.weight", "model.embed_tokens.weight", /*is_saved=*/false);
  }

  Tensor loss(Pass& pass, const Batch& batch) const override {
    return pass.kernels().linear_cross_entropy(features(pass, batch.inputs), pass[head_], batch.targets);
  }

  Tensor next_logits(Pass& pass, const Tensor& tokens) const override {
    return at::linear(features(pass, tokens).select(1, -1), pass[head_]);
  }

  // What a block keeps per token for its backward pass, which needs about one block's worth more.
  double activation_bytes() const override {
    const int64_t heads = shape_.heads + shape_.kv_heads;
    const int64_t block = 4 * shape_.width + 2 * heads * shape_.head_size +
                          (has_head_norms_ ? heads * (shape_.head_size + 2) : 0) +
                          (activation_ == "silu" || activation_ == "relu" ? 3 : 4) * shape_.hidden;
    const int64_t unfused_gradients = activation_ == "silu" ? 0 : 3 * shape_.hidden;
    return 4 * static_cast<double>(data_.tokens) *
           static_cast<double>(block * (shape_.layers + 1) + unfused_gradients);
  }

  // Causal attention adds to the count, and an embedding that is not the head is looked up, not multiplied.
  double extra_flops() const override {
    const auto tokens = static_cast<double>(data_.tokens);
    double squares = 0;
    for (const Block& block : blocks_) squares += attended_square(block);
    return 6 * (static_cast<double>(shape_.heads * shape_.head_size) * squares -
                static_cast<double>(is_tied_ ? 0 : data_.vocab * shape_.width) * tokens);
  }

  BlockOutline outline(const Batch& /*examples*/) const override {
    const auto blocks = static_cast<int>(blocks_.size());
    const int64_t query_width = shape_.heads * shape_.head_size;
    const int64_t weights =
        shape_.width * (2 * query_width + 2 * shape_.kv_heads * shape_.head_size + 3 * shape_.hidden);
    BlockOutline all{{}, std::vector(blocks, data_.tokens * shape_.width)};
    for (const Block& block : blocks_)
      all.flops.push_back(static_cast<double>(weights * data_.tokens) +
                          static_cast<double>(query_width) * attended_square(block));
    all.flops.push_back(static_cast<double>(data_.vocab * shape_.width * data_.tokens));
    if (is_tied_) all.uses[tokens_.slot] = {0, blocks};
    return all;
  }

 private:
  struct Block {
    Weight attention_norm;
    Layer query, key, value, merge;
    Weight query_norm, key_norm, mlp_norm;
    Layer gate, up, down;
    int64_t window;
  };

  // Attention covers a triangle of queries and keys, from which a window cuts a smaller triangle. This is
  // twice that.
  double attended_square(const Block& block) const {
    const auto tokens = static_cast<double>(data_.tokens);
    const double cut = block.window > 0 ? std::max(0.0, tokens - static_cast<double>(block.window)) : 0;
    return tokens * tokens - cut * cut;
  }

  Tensor gated(const Kernels& k, const Tensor& gate, const Tensor& x) const {
    if (activation_ == "silu") return k.gated_silu(gate, x);
    if (activation_ == "gelu") return at::gelu(gate) * x;
    if (activation_ == "gelu-tanh") return k.gelu_tanh(gate) * x;
    return (activation_ == "relu" ? gate.relu() : gate.relu().square()) * x;
  }

  Tensor features(Pass& pass, const Tensor& tokens) const {
    const Kernels& k = pass.kernels();
    const Rotation rotation = rotary_.rotation(tokens.size(1), tokens.device());
    const auto turned = [&](const Tensor& x, Weight norm) {
      if (!has_head_norms_) return k.rotate(x, rotation);
      return k.rotate(k.rms_norm(x.unflatten(-1, {-1, shape_.head_size}), pass[norm], epsilon_).flatten(2),
                      rotation);
    };
    Tensor x = k.look_up(tokens, pass[tokens_], padding_);
    for (int number = 0; const Block& block : blocks_) {
      Tensor normal = k.rms_norm(x, pass[block.attention_norm], epsilon_);
      Tensor queries = turned(k.linear(normal, pass[block.query]), block.query_norm);
      if (!scales_.is_standard()) queries = queries * scales_.query_factor();
      const Tensor keys = turned(k.linear(normal, pass[block.key]), block.key_norm);
      const Tensor mixed = k.grouped_attention(queries, keys, k.linear(normal, pass[block.value]),
                                               shape_.heads, pass.dropout(dropout_), block.window);
      x = scales_.add_branch(k, x, mixed, pass[block.merge], {});
      normal = k.rms_norm(x, pass[block.mlp_norm], epsilon_);
      const Tensor gate = k.linear(normal, pass[block.gate]);
      x = scales_.add_branch(k, x, gated(k, gate, k.linear(normal, pass[block.up])), pass[block.down], {});
      x = pass.hand_on(number++, x);
    }
    return scales_.for_logits(k.rms_norm(x, pass[final_norm_], epsilon_));
  }

  LlamaShape shape_;
  DataShape data_;
  RotaryPositions rotary_;
  double epsilon_;
  bool is_tied_;
  double dropout_;
  int64_t padding_;
  std::string activation_;
  bool has_head_norms_;
  Parametrisation scales_;
  Weight tokens_;
  std::vector<Block> blocks_;
  Weight final_norm_;
  Weight head_;
};

const RegisterModel<Llama> llama_model(
    "llama",
    "a Llama, Mistral or Qwen language model: RMSNorm, rotary positions, grouped queries and SwiGLU");

}  // namespace
}  // namespace skerry
