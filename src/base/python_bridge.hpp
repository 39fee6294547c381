#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "skerry/section.hpp"

namespace skerry {

struct Data;
struct DataRequest;
class Model;
class ModelSetup;

/// A Hugging Face tokenizer.
struct Tokenizer {
  int64_t size = 0;
  std::vector<int64_t> start;  ///< what it puts before every text

  /// A text's own tokens, and with `with_end` those that end a document.
  std::function<std::vector<int64_t>(const std::string& text, bool with_end)> encode;
  std::function<std::string(const std::vector<int64_t>&)> decode;
};

/// What the optional library in src/python offers the core. Errors in the user's code carry their traceback.
class PythonBridge {
 public:
  virtual ~PythonBridge() = default;

  /// Runs a file, which may register stages and codecs.
  virtual void load_plugin(const std::filesystem::path& file) = 0;

  virtual std::unique_ptr<Model> make_model(const FunctionName& factory, ModelSetup& setup) = 0;
  virtual Data open_data(const FunctionName& factory, const Section& options, const DataRequest& request) = 0;

  /// Gives the factor on a rate at a step. The function's other arguments are options of `section`.
  virtual std::function<double(int64_t step, int64_t steps)> make_schedule(const FunctionName& function,
                                                                           const Section& section) = 0;

  /// The user's modules that a loaded file imports, and the files that it and its function have read.
  virtual std::vector<std::filesystem::path> files_used_by(const std::filesystem::path& file,
                                                           const std::string& function) = 0;

  /// Has Python make its first use of a device. It puts torch.manual_seed off until then, which would
  /// otherwise undo a step's seed.
  virtual void start_device(const std::string& device) = 0;

  /// Seeds Python's and NumPy's global generators.
  virtual void seed_generators(uint64_t bits) = 0;

  /// Returns a function that puts those back as they are now.
  virtual std::function<void()> save_generators() = 0;

  /// The tokenizer that a model's metadata holds, or else the one that its entry `tokenizer` names.
  virtual Tokenizer open_tokenizer(const std::map<std::string, std::string>& metadata) = 0;

  /// The losses that a ladder predicts for a plan's rows. Both are JSON, as planner/ladder.cpp has them.
  virtual std::string ask_ladder(const std::filesystem::path& ladder, const std::string& rows) = 0;
};

// Options that the bridge reads, unless the factory has an argument of that name.
inline bool read_compile(const Section& model) {
  return model.flag("compile", false, "run a Python model through torch.compile");
}
inline FunctionName read_collate(const Section& data) {
  return data.input_function("collate",
                             "a function that makes a batch of a list of examples, such as by padding them");
}

inline std::string read_batchnorm_in_eval(const Section& model) {
  return model.choice("batchnorm-in-eval", "refuse", {"refuse", "keep", "train"},
                      "what becomes of a BatchNorm that the factory leaves in eval mode");
}

/// The option run.twin-generators of the run in hand. The generators are global, so this is too.
inline bool& has_twin_generators() {
  static bool are_twins = false;
  return are_twins;
}

bool has_python_bridge();
bool is_python_started();

/// Starts Python the first time. Throws InputError if this build has no bridge.
PythonBridge& python_bridge();

}  // namespace skerry
