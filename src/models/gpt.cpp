#include <algorithm>
#include <cmath>

#include "models/gpt_files.hpp"
#include "models/parametrisation.hpp"
#include "models/transformer.hpp"
#include "skerry/error.hpp"
#include "skerry/model.hpp"

namespace skerry {
namespace {

struct GptShape {
  int64_t layers;
  int64_t heads;
  int64_t width;
};

GptShape read_gpt_shape(const Section& options) {
  const std::vector<std::string> names{"gpt2-small",  "gpt2-sbase", "gpt2-base",
                                       "gpt2-medium", "gpt2-large", "gpt2-xl"};
  const std::vector<GptShape> shapes{{4, 4, 128},    {8, 8, 512},    {12, 12, 768},
                                     {24, 16, 1024}, {36, 20, 1280}, {48, 25, 1600}};
  const std::string name = options.choice("preset", names[0], names, "sets layers, heads and width");
  const GptShape preset = shapes.at(std::ranges::find(names, name) - names.begin());
  PresetSizes sizes(options);
  const GptShape shape{sizes.read("layers", "transformer blocks", preset.layers, 4096),
                       sizes.read("heads", "attention heads", preset.heads, 4096),
                       sizes.read("width", "size of the residual stream", preset.width, 1e6)};
  sizes.finish();
  if (shape.width % shape.heads != 0) {
    options.refuse("width",
                   concat("must be a multiple of model.heads (", shape.heads, "), got ", shape.width));
  }
  return shape;
}

// GPT-2 (Radford et al. 2019). Weights carry nanoGPT's names.
class Gpt final : public Model {
 public:
  explicit Gpt(ModelSetup& setup)
      : shape_(read_gpt_shape(setup.options())),
        data_(setup.data()),
        dropout_(setup.options().real("dropout", 0, "dropout rate", Range::below_one())),
        has_bias_(setup.options().flag("bias", true, "biases in linear and normalisation layers")),
        scales_(setup.options(), shape_.width, shape_.layers, shape_.width / shape_.heads) {
    const bool saved_with_tanh = adapt_saved_gpt(setup.saved());
    const std::string gelu = setup.options().choice("gelu", "auto", {"auto", "exact", "tanh"},
                                                    "auto is exact, unless model.init was trained with tanh");
    tanh_gelu_ = gelu == "auto" ? saved_with_tanh : gelu == "tanh";
    setup.options().resolve("gelu", tanh_gelu_ ? "tanh" : "exact");
    require_tokens(data_, "gpt");
    fit_saved_positions(setup);
    const int64_t width = shape_.width;
    const Init usual = normal_init(0.02);
    const Init matrix = scales_.matrix_init(0.02);
    const Init residual = scales_.is_standard() ? normal_init(0.02 / std::sqrt(2 * shape_.layers)) : matrix;
    const Init ones = constant_init(1);

    tokens_ = scales_.declare(setup, "transformer.wte.weight", {data_.vocab, width}, usual, Slot::no_block);
    positions_ =
        scales_.declare(setup, "transformer.wpe.weight", {data_.context, width}, usual, Slot::no_block);
    setup.tie("lm_head.weight", "transformer.wte.weight", /*is_saved=*/false);
    for (int i = 0; i < shape_.layers; ++i) {
      const auto add = [&](const char* name, const std::vector<int64_t>& shape, const Init& init) {
        return add_layer(setup, concat("transformer.h.", i, ".", name), shape, init, i);
      };
      blocks_.push_back({.attention_norm = add("ln_1", {width}, ones),
                         .qkv = add("attn.c_attn", {3 * width, width}, matrix),
                         .merge = add("attn.c_proj", {width, width}, residual),
                         .mlp_norm = add("ln_2", {width}, ones),
                         .expand = add("mlp.c_fc", {4 * width, width}, matrix),
                         .contract = add("mlp.c_proj", {width, 4 * width}, residual)});
    }
    final_norm_ = add_layer(setup, "transformer.ln_f", {width}, ones, Slot::no_block);
  }

  Tensor loss(Pass& pass, const Batch& batch) const override {
    return pass.kernels().linear_cross_entropy(features(pass, batch.inputs), pass[tokens_], batch.targets);
  }

  Tensor next_logits(Pass& pass, const Tensor& tokens) const override {
    return at::linear(features(pass, tokens).select(1, -1), pass[tokens_]);
  }

  // A block keeps 16 widths per token for its backward pass, which needs about one block's worth more.
  double activation_bytes() const override {
    const int64_t floats = 16 * shape_.width * (shape_.layers + 1);
    return 4 * static_cast<double>(data_.tokens) * static_cast<double>(floats);
  }

  // Causal attention adds to the count, and position embeddings are looked up, not multiplied.
  double extra_flops() const override {
    const auto per_token = static_cast<double>(shape_.width * (shape_.layers * data_.tokens - data_.context));
    return 6 * per_token * static_cast<double>(data_.tokens);
  }

  BlockOutline outline(const Batch& /*examples*/) const override {
    const auto blocks = static_cast<int>(shape_.layers);
    std::vector flops(blocks, static_cast<double>(12 * shape_.width + data_.tokens));
    flops.push_back(static_cast<double>(data_.vocab));
    return {flops, std::vector(blocks, data_.tokens * shape_.width), {{tokens_.slot, {0, blocks}}}};
  }

 private:
  struct Block {
    Layer attention_norm, qkv, merge, mlp_norm, expand, contract;
  };

  Tensor features(Pass& pass, const Tensor& tokens) const {
    if (tokens.size(-1) > data_.context)
      throw InputError("an example has ", tokens.size(-1), " tokens, and model.context is ", data_.context,
                       "; raise that");
    const Kernels& k = pass.kernels();
    Tensor x = k.embed(tokens, pass[tokens_], pass[positions_], pass.dropout(dropout_));
    for (int number = 0; const Block& block : blocks_) {
      const Tensor qkv = k.linear(k.layer_norm(x, pass[block.attention_norm]), pass[block.qkv]);
      if (!scales_.is_standard()) qkv.narrow(-1, 0, shape_.width).mul_(scales_.query_factor());
      const Tensor mixed = k.attention(qkv, shape_.heads, pass.dropout(dropout_));
      x = scales_.add_branch(k, x, mixed, pass[block.merge], pass.dropout(dropout_));
      const Tensor normal = k.layer_norm(x, pass[block.mlp_norm]);
      const Tensor hidden = tanh_gelu_ ? k.gelu_tanh(k.linear(normal, pass[block.expand]))
                                       : k.linear_gelu(normal, pass[block.expand]);
      x = scales_.add_branch(k, x, hidden, pass[block.contract], pass.dropout(dropout_));
      x = pass.hand_on(number++, x);
    }
    return scales_.for_logits(k.layer_norm(x, pass[final_norm_]));
  }

  Layer add_layer(ModelSetup& setup, const std::string& name, const std::vector<int64_t>& shape,
                  const Init& init, int block) const {
    return {
        scales_.declare(setup, name + ".weight", shape, init, block),
        has_bias_ ? scales_.declare(setup, name + ".bias", {shape[0]}, constant_init(0), block) : Weight{}};
  }

  GptShape shape_;
  DataShape data_;
  double dropout_;
  bool has_bias_;
  Parametrisation scales_;
  bool tanh_gelu_;
  Weight tokens_;
  Weight positions_;
  std::vector<Block> blocks_;
  Layer final_norm_;
};

const RegisterModel<Gpt> gpt_model("gpt", "a GPT-2 language model with a tied output layer");

}  // namespace
}  // namespace skerry
