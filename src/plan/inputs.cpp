#include "plan/inputs.hpp"

#include "base/file_sets.hpp"
#include "base/files.hpp"
#include "skerry/error.hpp"

namespace skerry {
namespace {

// No option names a Python data set's contents or an IDX file's labels, so the examples are probed too.
std::string probe_examples(const BatchSource& batches) {
  uint32_t sum = checksum(format_ini(batches.data().notes));
  for (const SharedDataset& part : batches.data().train) {
    const Batch probe = part->load(std::array<int64_t, 2>{0, part->size() / 2}, Key(0));
    for (const Tensor& tensor : {probe.inputs.contiguous(), probe.targets.contiguous()}) {
      sum = checksum({static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes()}, sum);
    }
  }
  return concat(batches.examples(), "-", batches.val_examples(), "-", std::hex, sum);
}

}  // namespace

Inputs find_inputs(const Options& options, const BatchSource& batches) {
  Inputs inputs{{examples_key, {{}, probe_examples(batches)}}};
  for (const Option& option : options.declared()) {
    if (option.files.empty()) continue;
    const bool is_function = option.type == "file.py:function";
    inputs[option.key] = {
        option.files,
        fingerprint(option.files) + (is_function ? option.value.substr(option.value.rfind(':')) : "")};
  }
  return inputs;
}

std::map<std::string, std::string> fingerprints(const Inputs& inputs) {
  std::map<std::string, std::string> all;
  for (const auto& [key, input] : inputs) all[key] = input.fingerprint;
  return all;
}

}  // namespace skerry
