#include "commands/sample.hpp"

#include <algorithm>

#include "base/files.hpp"
#include "base/python_bridge.hpp"
#include "base/unicode.hpp"
#include "base/units.hpp"
#include "data/text.hpp"
#include "io/metrics.hpp"
#include "io/run_files.hpp"
#include "kernels/fused.hpp"
#include "models/cuts.hpp"
#include "models/model_spec.hpp"
#include "spec/settings.hpp"

namespace skerry {
namespace {

Tokenizer by_alphabet(const std::u32string& alphabet) {
  const auto encode = [alphabet](const std::string& text, bool /*with_end*/) {
    std::vector<int64_t> ids;
    for (const char32_t character : Text(text, "--prompt").whole()) {
      ids.push_back(std::ranges::find(alphabet, character) - alphabet.begin());
      if (ids.back() < std::ssize(alphabet)) continue;
      throw InputError("the prompt holds '", to_utf8({&character, 1}),
                       "', which the training text did not; leave it out");
    }
    return ids;
  };
  const auto decode = [alphabet](const std::vector<int64_t>& ids) {
    std::string text;
    for (const int64_t id : ids) append_utf8(text, alphabet[id]);
    return text;
  };
  return {.size = std::ssize(alphabet), .start = {}, .encode = encode, .decode = decode};
}

// The tokenizer that the user names, or else the run's own.
Tokenizer tokenizer_for(const Metadata& notes, const std::string& named) {
  if (!named.empty()) return python_bridge().open_tokenizer({{"tokenizer", named}});
  if (notes.contains("tokenizer")) return python_bridge().open_tokenizer(notes);
  if (notes.contains("alphabet")) return by_alphabet(from_utf8(notes.at("alphabet")));
  throw InputError(
      "the run's data did not say what its tokens mean; if a Hugging Face tokenizer made them, set "
      "sample.tokenizer to its name or file");
}

int64_t draw(const Tensor& logits, const SampleSettings& settings, double uniform) {
  if (settings.temperature == 0) return logits.argmax().item<int64_t>();
  const auto [best, ids] =
      logits.topk(settings.top_k == 0 ? logits.numel() : std::min(settings.top_k, logits.numel()));
  const Tensor bounds = (best.to(at::kDouble) / settings.temperature).softmax(0).cumsum(0);
  return ids[std::min((bounds <= uniform).sum().item<int64_t>(), ids.numel() - 1)].item<int64_t>();
}

}  // namespace

std::string sample(const fs::path& folder, const std::string& prompt, const Config& changes) {
  Options own(changes);
  const SampleSettings settings(own);
  for (const std::string& key : own.unread()) {
    if (key != "run.plugin")
      throw InputError("sample takes the [sample] options, got ", key, "; 'skerry list' shows them");
  }
  if (!fs::exists(folder / model_file))
    throw InputError(folder.string(), " has no ", model_file, "; name the run.out folder of a finished run");

  const Metrics metrics = read_metrics(folder / metrics_file, Keep::last);
  const auto number = [&](const char* key) { return parse_integer(metrics.option(key)).value_or(0); };
  const DataShape shape{.vocab = number("model.vocab"), .context = number("model.context")};
  if (shape.vocab * shape.context == 0)
    throw InputError("the run in ", folder.string(), " was not trained on text or token files");
  Options options(parse_saved_ini(metrics.config, folder / metrics_file));
  const ModelFile weights(folder / model_file);
  const ModelSpec model_spec(options.section("model").choice("kind", "gpt", models().names(), ""), options,
                             shape, weights, Key(0));
  const Tokenizer tokenizer = tokenizer_for(weights.saved().metadata, settings.tokenizer);
  const int64_t usable = std::min(shape.vocab, tokenizer.size);  // a model may have ids that mean nothing
  const ModelTensors tensors = views_of(model_spec.layouts(), model_spec.initial_state());

  const std::unique_ptr<const Cuts> cuts = Cuts::of_weights(weights.saved().metadata);

  const at::NoGradGuard no_grad;
  std::vector<int64_t> ids = tokenizer.encode(prompt, /*with_end=*/false);
  ids.insert(ids.begin(), tokenizer.start.begin(), tokenizer.start.end());
  if (ids.empty()) throw InputError("the prompt has no tokens; give --prompt some text");
  if (std::ranges::max(ids) >= shape.vocab)
    throw InputError("the tokenizer gives ids beyond the model's ", shape.vocab, "; name another");
  for (int64_t i = 0; i < settings.length; ++i) {
    Pass pass(tensors, fused_kernels(), false, Key(0));
    const Tensor tokens = at::tensor(ids).slice(0, -shape.context).unsqueeze(0);
    if (cuts) pass.set_at_cuts(cuts->of_pass(tokens, /*training=*/false));
    const Tensor logits = model_spec.model().next_logits(pass, tokens)[0];
    ids.push_back(draw(logits.narrow(0, 0, usable), settings, Key(settings.seed).uniform(i)));
  }
  return tokenizer.decode({ids.begin() + std::ssize(tokenizer.start), ids.end()});
}

}  // namespace skerry
