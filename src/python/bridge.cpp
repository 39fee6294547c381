#include <pybind11/stl.h>

#include "base/python_bridge.hpp"
#include "python/adapters.hpp"

namespace skerry {
namespace {

class Bridge final : public PythonBridge {
 public:
  explicit Bridge(const std::string& module_folder) {
    start_interpreter(module_folder);
    in_python(ExitCode::bad_input, [] { bridge_module(); });
  }

  void load_plugin(const std::filesystem::path& file) override {
    in_python(ExitCode::bad_input, [&] { bridge_module().attr("load_file")(python_path(file)); });
  }

  std::unique_ptr<Model> make_model(const FunctionName& factory, ModelSetup& setup) override {
    return make_python_model(factory, setup);
  }
  Data open_data(const FunctionName& factory, const Section& options, const DataRequest& request) override {
    return open_python_data(factory, options, request);
  }

  std::function<double(int64_t, int64_t)> make_schedule(const FunctionName& function,
                                                        const Section& section) override {
    const Held factor = in_python(ExitCode::bad_input, [&] {
      return hold(bridge_module().attr("make_schedule")(python_path(function.file), function.name, section));
    });
    return [factor](int64_t step, int64_t steps) {
      return in_python(ExitCode::bad_input, [&] { return (*factor)(step, steps).cast<double>(); });
    };
  }

  std::vector<std::filesystem::path> files_used_by(const std::filesystem::path& file,
                                                   const std::string& function) override {
    const auto names = in_python(ExitCode::bad_input, [&] {
      return bridge_module()
          .attr("files_used_by")(python_path(file), function)
          .cast<std::vector<std::string>>();
    });
    return {names.begin(), names.end()};
  }

  void start_device(const std::string& device) override {
    in_python(ExitCode::failed, [&] { bridge_module().attr("start_device")(device); });
  }

  void seed_generators(uint64_t bits) override {
    in_python(ExitCode::failed, [&] { bridge_module().attr("seed")(bits); });
  }

  std::function<void()> save_generators() override {
    const Held restore =
        in_python(ExitCode::failed, [] { return hold(bridge_module().attr("save_generators")()); });
    return [restore] { in_python(ExitCode::failed, [&] { (*restore)(); }); };
  }

  std::string ask_ladder(const std::filesystem::path& ladder, const std::string& rows) override {
    return in_python(ExitCode::failed, [&] {
      return py::module_::import("skerry.ladders.planning")
          .attr("answer")(python_path(ladder), rows)
          .cast<std::string>();
    });
  }

  Tokenizer open_tokenizer(const std::map<std::string, std::string>& metadata) override {
    using Ids = std::vector<int64_t>;
    return in_python(ExitCode::bad_input, [&] {
      py::dict entries;
      for (const auto& [key, text] : metadata) entries[python_path(key)] = python_path(text);
      const Held held = hold(py::module_::import("skerry.prepare.kept").attr("tokenizer_of")(entries));
      return Tokenizer{.size = held->attr("size").cast<int64_t>(),
                       .start = held->attr("start").cast<Ids>(),
                       .encode =
                           [held](const std::string& text, bool with_end) {
                             return in_python(ExitCode::bad_input, [&] {
                               return held->attr("encode")(text, with_end).cast<Ids>();
                             });
                           },
                       .decode =
                           [held](const Ids& ids) {
                             return in_python(ExitCode::bad_input,
                                              [&] { return held->attr("decode")(ids).cast<std::string>(); });
                           }};
    });
  }
};

}  // namespace
}  // namespace skerry

extern "C" [[gnu::visibility("default")]] skerry::PythonBridge* skerry_start_python(
    const char* module_folder) {
  return new skerry::Bridge(module_folder);
}
