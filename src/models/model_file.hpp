#pragma once

#include <deque>
#include <filesystem>
#include <string>
#include <vector>

#include "base/options.hpp"
#include "io/safetensors.hpp"
#include "models/hugging_face.hpp"
#include "skerry/model.hpp"

namespace skerry {

/// What model.init names: a safetensors file, an index of shards, or a folder that holds either.
class ModelFile {
 public:
  /// An empty path gives no weights. Nor does a folder that has only a config.json, which is enough for a
  /// plan. Throws InputError.
  explicit ModelFile(std::filesystem::path path = {});

  bool exists() const { return !path_.empty(); }
  const std::filesystem::path& path() const { return path_; }
  bool has_weights() const { return exists() && absence_.empty(); }

  /// Throws InputError if model.init has a config.json, but not all of its weights.
  void require_weights() const;

  /// All that decides the weights and their shape.
  const std::vector<std::filesystem::path>& files() const { return files_; }

  /// The tensors last as long as this object. A config.json and a tokenizer beside them count as metadata.
  const SavedModel& saved() const { return saved_; }

  /// For a branch, whose model is its trunk's, whatever the file says. `source` names that in messages.
  void take_metadata_of(std::string source, Metadata metadata);

  /// The model.kind that can take these weights, or "" if they do not say.
  std::string kind() const;

  /// Makes the shape that the file states the default of those options. Throws InputError if a model of
  /// `kind` cannot be the file's.
  void set_defaults(const std::string& kind, Options& options) const;

  /// Throws InputError, naming both, if an option has come to another value than the file states.
  void require_agreement(const std::string& kind, const Options& options) const;

  /// Throws InputError unless the file or the user states each setting that the tensors' shapes do not show.
  void require_nothing_guessed(const std::string& kind, const Options& options) const;

  /// What to do about tensors that do not fit a model of `kind`.
  std::string remedy_for_misfit(const std::string& kind) const;

  /// About the fields of a config.json that a model of `kind` does not use.
  std::vector<std::string> warnings(const std::string& kind, const Options& options) const;

 private:
  void add_weights(const std::filesystem::path& file);
  void add_shards(const std::filesystem::path& index);
  void describe_from(const std::filesystem::path& folder);
  std::string parametrisation() const;
  bool is_described_for(const std::string& kind) const;
  std::map<std::string, std::string> shape_for(const std::string& kind) const;

  std::filesystem::path path_;
  std::string source_;
  std::string absence_;  // which weights are not there, and the remedy
  std::vector<std::filesystem::path> files_;
  std::deque<SafetensorsFile> mapped_;
  SavedModel saved_;
  HuggingFaceConfig config_;
};

}  // namespace skerry
