#include "models/model_file.hpp"

#include <algorithm>
#include <regex>
#include <set>

#include "base/json_file.hpp"
#include "base/strings.hpp"
#include "base/tokenizer_file.hpp"
#include "io/run_files.hpp"
#include "models/gpt_files.hpp"

namespace skerry {
namespace {

constexpr const char* index_file = "model.safetensors.index.json";
constexpr const char* hugging_face_config_file = "config.json";
constexpr const char* adapter_config_file = "adapter_config.json";

bool is_built_in(const std::string& kind) {
  return kind == "gpt" || kind == "llama" || kind == "mlp" || kind == "cnn" || kind == "lenet";
}

// A shard stands for the whole of its model, and a config.json for its folder.
fs::path weights_at(const fs::path& path) {
  if (path.filename() == hugging_face_config_file) return weights_at(path.parent_path());
  if (!fs::is_directory(path)) {
    const bool is_shard =
        std::regex_match(path.filename().string(), std::regex(R"(model-\d+-of-\d+\.safetensors)"));
    return is_shard && fs::exists(path.parent_path() / index_file) ? path.parent_path() / index_file : path;
  }
  return path / (!fs::exists(path / model_file) && fs::exists(path / index_file) ? index_file : model_file);
}

std::string say_empty(const fs::path& folder) {
  return concat("the folder ", folder, " has no ", model_file, " and no ", index_file, "; ",
                fs::exists(folder / metrics_file)
                    ? "let that run finish first"
                    : "download the weights with skerry-prepare model, or load the model in transformers and "
                      "call save_pretrained");
}

// transformers gives a Llama an output layer of its own if the file has one, whatever the config says.
bool has_own_head(const SavedModel& saved) {
  const auto head = saved.tensors.find("lm_head.weight");
  const auto embedding = saved.tensors.find("model.embed_tokens.weight");
  return head != saved.tensors.end() && embedding != saved.tensors.end() &&
         !at::equal(head->second, embedding->second);
}

}  // namespace

ModelFile::ModelFile(fs::path path) : path_(std::move(path)) {
  if (!exists()) return;
  source_ = concat("model.init ", path_);
  const fs::path weights = weights_at(path_);
  if (!fs::exists(weights)) {
    absence_ = say_empty(weights.parent_path());
  } else if (weights.extension() == ".json") {
    add_shards(weights);
  } else {
    add_weights(weights);
  }
  if (!saved_.metadata.contains("model.kind")) describe_from(weights.parent_path());
  if (config_.file.empty()) require_weights();
  int64_t positions = 0;
  for (const auto& [name, tensor] : saved_.tensors) {
    if (tensor.dim() == 2 && (name.ends_with("wpe.weight") || name.ends_with("wpe.unused")))
      positions += tensor.size(0);
  }
  if (positions > 0) saved_.metadata["positions"] = concat(positions);
}

void ModelFile::require_weights() const {
  if (!absence_.empty()) throw InputError("model.init: ", absence_);
}

void ModelFile::add_weights(const fs::path& file) {
  const SafetensorsFile& mapped = mapped_.emplace_back(file);
  files_.push_back(file);
  saved_.metadata.insert(mapped.metadata().begin(), mapped.metadata().end());
  for (const auto& [name, tensor] : mapped.tensors()) {
    if (!saved_.tensors.emplace(name, tensor).second)
      throw InputError("model.init: ", file, " holds ", name,
                       ", and so does another shard; download the model again");
  }
}

void ModelFile::add_shards(const fs::path& index) {
  std::set<std::string> shards;
  with_json(index, [&](const Json& json) {
    for (const Json& shard : json.at("weight_map")) shards.insert(shard.get<std::string>());
  });
  files_.push_back(index);
  for (const std::string& shard : shards) {
    if (fs::exists(index.parent_path() / shard)) continue;
    absence_ = concat(index, " names the shard ", shard, ", which is not there; download the model again");
    return;
  }
  for (const std::string& shard : shards) add_weights(index.parent_path() / shard);
}

// A lone file's fingerprint stays its own, as in the runs of the first release. The options hold what its
// config said.
void ModelFile::describe_from(const fs::path& folder) {
  const fs::path config = folder / hugging_face_config_file;
  if (!fs::exists(config)) return;
  config_ = read_hugging_face_config(config);
  if (config_.file.empty()) return;  // another program's
  saved_.metadata.insert(config_.metadata.begin(), config_.metadata.end());
  saved_.metadata.merge(pack_model_files(folder));
  if (kind() == "llama" && saved_.metadata["model.tie"] == "true" && has_own_head(saved_))
    saved_.metadata["model.tie"] = "false";
  const bool is_lone_file = !fs::is_directory(path_) && path_ != config;
  if (!is_lone_file) files_.push_back(config);
  if (is_lone_file && !config_.refusal.empty())
    config_.refusal +=
        concat(". If it is not the config of ", path_.filename(), ", put them in separate folders");
  if (!is_lone_file && config_.refusal.empty() && fs::exists(folder / adapter_config_file))
    config_.refusal =
        concat("has ", adapter_config_file,
               " beside it, so transformers would add adapters to the model; move that file away to "
               "train without them, or merge them with peft's merge_and_unload");
  if (!fs::exists(folder / tokenizer_file)) return;
  saved_.metadata["tokenizer"] = (folder / tokenizer_file).string();
  saved_.metadata["tokenizer_checksum"] = tokenizer_checksum(folder / tokenizer_file);
}

void ModelFile::take_metadata_of(std::string source, Metadata metadata) {
  source_ = std::move(source);
  metadata.merge(saved_.metadata);
  saved_.metadata = std::move(metadata);
}

std::string ModelFile::kind() const {
  const auto stated = saved_.metadata.find("model.kind");
  return stated != saved_.metadata.end() && is_built_in(stated->second) ? stated->second : "";
}

bool ModelFile::is_described_for(const std::string& kind) const {
  return !config_.file.empty() && (kind == "gpt" || kind == "llama");
}

std::string ModelFile::parametrisation() const {
  const auto stated = saved_.metadata.find("model.parametrisation");
  return stated == saved_.metadata.end() || kind().empty() ? "standard" : stated->second;
}

// The options that belong to the weights, unlike model.dropout.
std::map<std::string, std::string> ModelFile::shape_for(const std::string& kind) const {
  std::map<std::string, std::string> shape;
  for (const char* name : {"layers", "heads", "width", "kv-heads", "head-size", "hidden", "rope-theta",
                           "rope-scaling", "norm-eps", "tie", "bias", "attention-bias", "mlp-bias", "qk-norm",
                           "window", "window-layers", "gelu", "activation", "vocab"}) {
    const auto stated = saved_.metadata.find(concat("model.", name));
    if (kind == this->kind() && stated != saved_.metadata.end() && stated->second != "auto")
      shape.insert(*stated);
  }
  if (kind != this->kind() || (kind != "gpt" && kind != "llama")) return shape;
  shape["model.parametrisation"] = parametrisation();
  for (const char* key : {"model.base-width", "model.base-layers"}) {
    if (parametrisation() != "standard" && saved_.metadata.contains(key))
      shape[key] = saved_.metadata.at(key);
  }
  return shape;
}

void ModelFile::set_defaults(const std::string& kind, Options& options) const {
  if (!is_built_in(kind)) {
    if (parametrisation() == "standard") return;
    throw InputError(
        source_, " has model.parametrisation ", parametrisation(),
        ", whose factors only the built-in model applies; write it out with skerry-results export "
        "RUN --hf FOLDER, and start from that folder");
  }
  if (is_described_for(kind) && !config_.refusal.empty())
    throw InputError("model.init: ", config_.file, " ", config_.refusal);
  if (this->kind().empty()) return;
  if (kind != this->kind()) {
    options.section("model").refuse(
        "kind", concat("is ", kind, ", but ", source_, " holds a ", this->kind(), "; leave the option out"));
  }
  for (const auto& [key, value] : shape_for(kind)) options.set_default(key, value);
  if (saved_.metadata.contains("model.pad-token"))
    options.set_default("model.pad-token", saved_.metadata.at("model.pad-token"));
}

void ModelFile::require_agreement(const std::string& kind, const Options& options) const {
  for (const auto& [key, stated] : shape_for(kind)) {
    const Option* option = options.find(key);
    if (option == nullptr || option->value == stated) continue;
    const bool is_from_preset = options.given(key) == nullptr && options.given("model.preset") != nullptr;
    const std::string cause = is_from_preset ? "model.preset" : key;
    throw InputError(place_prefix(options.given(cause)), is_from_preset ? "model.preset makes " : "", key,
                     is_from_preset ? " " : " is ", option->value, ", but ", source_, " has ", stated,
                     "; leave ", cause, " out, since that gives the shape");
  }
}

// nanoGPT's form of a GPT has the exact GELU, but transformers' form may have either.
void ModelFile::require_nothing_guessed(const std::string& kind, const Options& options) const {
  if (!exists() || (kind != "gpt" && kind != "llama")) return;
  std::vector<std::string> keys;
  if (options.given("model.preset") == nullptr) keys.emplace_back("model.heads");
  if (kind == "gpt" && is_hugging_face_gpt(saved_)) keys.emplace_back("model.gelu");
  if (kind == "llama") keys.insert(keys.end(), {"model.rope-theta", "model.norm-eps"});
  std::erase_if(keys, [&](const std::string& key) {
    return saved_.metadata.contains(key) || options.given(key) != nullptr ||
           !options.default_or(key, "").empty();
  });
  if (keys.empty()) return;
  throw InputError(
      "model.init: ", path_, " does not state ", join(keys),
      ", and the shapes of its tensors do not show that; put the model's config.json beside it, or set ",
      keys.size() > 1 ? "those options" : "that option",
      kind == "llama" ? ", and also model.rope-scaling, model.window and model.activation if it needs them"
                      : "");
}

std::string ModelFile::remedy_for_misfit(const std::string& kind) const {
  if (!is_described_for(kind)) return "set the [model] options to those it was saved with";
  return concat("these are not the weights of the causal language model that ", config_.file,
                " describes, so load them with transformers' AutoModelForCausalLM and call save_pretrained");
}

std::vector<std::string> ModelFile::warnings(const std::string& kind, const Options& options) const {
  std::vector<std::string> all;
  if (!is_described_for(kind)) return all;
  if (!config_.ignored.empty())
    all.push_back(concat(config_.file, " has ", join(config_.ignored),
                         ", which transformers ignores in this model, and so does Skerry"));
  if (!config_.dropouts.empty() && options.given("model.dropout") == nullptr)
    all.push_back(concat(config_.file, " has ", join(config_.dropouts),
                         ", but a run has only the dropout that model.dropout sets, which is 0 here"));
  return all;
}

}  // namespace skerry
