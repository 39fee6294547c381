#include "app/program.hpp"

#include <torch/version.h>

#include <chrono>
#include <iostream>
#include <span>
#include <thread>

#include "app/command_line.hpp"
#include "app/listing.hpp"
#include "app/plugin_loader.hpp"
#include "base/files.hpp"
#include "base/script_event.hpp"
#include "base/strings.hpp"
#include "base/units.hpp"
#include "comm/mpi_session.hpp"
#include "commands/calibrate.hpp"
#include "commands/conformance.hpp"
#include "commands/doctor.hpp"
#include "commands/evaluate.hpp"
#include "commands/examples.hpp"
#include "commands/retime.hpp"
#include "commands/sample.hpp"
#include "planner/planner.hpp"
#include "skerry/version.hpp"
#include "spec/settings.hpp"
#include "sweep/serve.hpp"
#include "sweep/sweep.hpp"
#include "train/stop_request.hpp"
#include "train/train.hpp"

namespace skerry {
namespace {

Config gather_config(std::span<const std::string> files, const Config& settings, const ReadFile& read,
                     Config config = {}) {
  for (const std::string& file : files) overlay(config, parse_ini(read(file), file));
  overlay(config, settings);
  return config;
}

StartupSettings start_up(const Config& config) {
  Options options(config);
  StartupSettings settings(options);
  for (const fs::path& plugin : settings.plugins) load_plugin(plugin);
  return settings;
}

// Also loads every plug-in that the study names.
StudyFile open_study(const CommandLine& line, const ReadFile& read) {
  if (line.files.size() != 1)
    throw InputError(line.command, " takes one study; the usage is: skerry ", line.command, " STUDY.ini");
  StudyFile study(line.files.front(), line.settings, read);
  for (const Arm& arm : study.arms) {
    start_up(arm.config);
    for (const Axis& axis : arm.grid) {
      for (const Setting& value : axis.values) start_up({{axis.key, value}});
    }
  }
  return study;
}

Log::Style log_style(const StartupSettings& startup, const World& world) {
  if (!world.is_root()) return Log::Style::silent;
  const bool bar = startup.progress == "bar" || (startup.progress == "auto" && output_is_terminal());
  return bar ? Log::Style::bar : Log::Style::lines;
}

void require_valid_command(const CommandLine& line) {
  const std::vector<std::string> commands{"train", "sweep",  "plan", "retime",    "eval",     "sample",
                                          "check", "doctor", "list", "calibrate", "examples", "serve"};
  if (line.command.empty()) throw InputError("no command was given\n\n", usage());
  if (std::ranges::find(commands, line.command) == commands.end()) {
    throw InputError("the command must be one of ", join(commands), ", got '", line.command, "'",
                     suggestion(line.command, commands));
  }
  const auto require = [&](bool is_given, const char* flag, const std::vector<std::string>& takers) {
    if (is_given && std::ranges::find(takers, line.command) == takers.end())
      throw InputError(flag, " goes with ", join(takers), " only");
  };
  require(line.dry_run, "--dry-run", {"train", "sweep"});
  require(line.overwrite, "--overwrite", {"train", "sweep", "retime", "calibrate"});
  if (!line.out.empty() && line.command != "calibrate")
    throw InputError("--out goes with calibrate only; a run's folder is given as --run.out");
  require(!line.interface.empty(), "--interface", {"calibrate"});
  require(line.port != 0, "--port", {"calibrate"});
  require(line.list, "--list", {"sweep"});
  require(line.verbose, "--verbose", {"sweep"});
  require(line.only.has_value(), "--only", {"sweep"});
  require(!line.prompt.empty(), "--prompt", {"sample"});
  require(!line.csv.empty(), "--csv", {"plan"});
  require(line.quick, "--quick", {"doctor"});
  require(line.markdown, "--markdown", {"list"});
}

bool needs_ranks(const CommandLine& line) {
  return !line.help && !line.version && !line.list &&
         (line.command == "train" || line.command == "sweep" || line.command == "check" ||
          line.command == "doctor" || line.command == "eval" || line.command == "calibrate" ||
          line.command == "serve");
}

void plan(const CommandLine& line) {
  std::map<fs::path, std::string> texts;  // a pipe can be read only once
  const auto read = [&](const fs::path& file) {
    if (!texts.contains(file)) texts[file] = read_file(file);
    return texts.at(file);
  };
  Log log(Log::Style::lines);
  const bool has_grid = std::ranges::any_of(
      line.settings, [](const auto& setting) { return setting.first.starts_with("grid."); });
  if (has_grid ||
      std::ranges::any_of(line.files, [&](const std::string& file) { return is_study(read(file), file); })) {
    plan_study(open_study(line, read), expand_home(line.csv), log);
    return;
  }
  const Config config = gather_config(line.files, line.settings, read);
  start_up(config);
  plan_config(config, expand_home(line.csv), log);
}

void list_options(const CommandLine& line) {
  const bool takes_configs = line.command == "train" || line.command == "check" || line.command == "list";
  start_up(gather_config(takes_configs ? line.files : std::vector<std::string>(), line.settings, read_file));
  std::cout << (line.help       ? concat(usage(), "\n", plain_listing())
                : line.markdown ? markdown_listing()
                                : plain_listing());
}

void run_alone(const CommandLine& line) {
  if (line.version) {
    std::cout << concat("skerry ", version, " (LibTorch ", TORCH_VERSION, ", ", mpi_version(), ")\n");
  } else if (line.help && line.command.empty()) {
    std::cout << usage();
  } else if (line.help || line.command == "list") {
    list_options(line);
  } else if (line.command == "sweep") {
    std::cout << list_study(open_study(line, read_file), line.only) << "\n";
  } else if (line.command == "examples") {
    if (line.files.size() != 1 || !line.settings.empty())
      throw InputError("the usage is: skerry examples FOLDER");
    std::cout << copy_examples(expand_home(line.files.front())) << "\n";
  } else if (line.command == "plan") {
    plan(line);
  } else if (line.command == "sample") {
    if (line.files.size() != 1 || line.prompt.empty())
      throw InputError("the usage is: skerry sample RUN --prompt TEXT");
    start_up(line.settings);
    std::cout << sample(line.files.front(), line.prompt, line.settings) << "\n";
  } else {
    if (line.files.empty())
      throw InputError("retime needs a run; the usage is: skerry retime RUN [--network.key VALUE ...]");
    Log log(Log::Style::lines);
    retime(line.files.front(), gather_config(std::span(line.files).subspan(1), line.settings, read_file),
           line.overwrite, log);
  }
}

ExitCode exit_code_of(const RunResult& result, const World& world) {
  if (world.is_root() && result.code == ExitCode::stopped)
    ScriptEvent("stopped").text("reason", result.stop_reason).write();
  return result.code;
}

TrainMode mode_of(const CommandLine& line) {
  return line.dry_run ? TrainMode::dry_run : line.overwrite ? TrainMode::overwrite : TrainMode::resume;
}

// Rank 0 reads the files, so that all ranks get the same text, even from a pipe.
ReadFile shared_reader(const World& world) {
  return [&world](const fs::path& file) { return world.from_root([&] { return read_file(file); }); };
}

ExitCode run_sweep(const CommandLine& line, const World& world, const Hardware* lane) {
  const StudyFile study = open_study(line, shared_reader(world));
  Log log(log_style(start_up(study.arms.front().config), world));
  catch_stop_signals();
  return exit_code_of(sweep(study, {line.only, mode_of(line), line.verbose, lane}, world, log), world);
}

void run_server(const CommandLine& line, const World& world) {
  const auto lane_size = parse_integer(line.files.size() == 2 ? line.files.back() : "");
  if (!lane_size) throw InputError("serve is for the tuner; run skerry-tune instead");
  start_up(line.settings);
  Options options(line.settings);
  catch_stop_signals();
  serve(line.files.front(), static_cast<int>(*lane_size), RunSettings(options), world,
        [&](const std::vector<std::string>& words, const Lane& lane) {
          const CommandLine request = parse_command_line(words);
          if (request.list) {
            if (lane.world.is_root()) run_alone(request);
            return ExitCode::finished;
          }
          // A lane of all the ranks finds its own hardware, so its runs may differ in their devices.
          const bool is_whole = lane.world.size() == world.size() || !request.only;
          return run_sweep(request, lane.world, is_whole ? nullptr : &lane.hardware);
        });
}

ExitCode run_on_ranks(const CommandLine& line, const World& world) {
  if (line.command == "doctor") {
    if (!line.files.empty())
      throw InputError("doctor takes no config; give it options such as --run.device cuda");
    Log log(launcher_task() == 0 ? Log::Style::lines : Log::Style::silent);
    start_up(line.settings);
    return doctor(line.settings, line.quick, world, log) ? ExitCode::finished : ExitCode::failed;
  }
  require_whole_world(world.size());
  if (line.command == "eval") {
    if (line.files.size() != 1) throw InputError("the usage is: skerry eval RUN [--data.val FILE]");
    Log log(log_style(start_up(gather_config({}, line.settings, read_file, saved_config(line.files.front()))),
                      world));
    evaluate_run(line.files.front(), line.settings, world, log);
    return ExitCode::finished;
  }
  const ReadFile read = shared_reader(world);
  if (line.command == "calibrate") {
    const Config config = gather_config(line.files, line.settings, read);
    Log log(log_style(start_up(config), world));
    calibrate(config, {expand_home(line.out), line.overwrite, line.interface, line.port}, world, log);
    return ExitCode::finished;
  }
  if (line.command == "sweep") return run_sweep(line, world, /*lane=*/nullptr);
  if (line.command == "serve") {
    run_server(line, world);
    return ExitCode::finished;
  }
  const std::string name = line.files.empty() ? "default" : fs::path(line.files.back()).stem().string();
  const Config config = gather_config(line.files, line.settings, read, {{"run.out", {"runs/" + name}}});
  Log log(log_style(start_up(config), world));
  if (line.command == "check")
    return check_conformance(config, world, log) ? ExitCode::finished : ExitCode::failed;
  catch_stop_signals();
  return exit_code_of(train(config, mode_of(line), world, log), world);
}

// Only the launcher's first task speaks. The others linger, since their exit could get it killed.
ExitCode report(const Error& error, bool is_in_step_with_first) {
  if (launcher_task() == 0) {
    show_error(error.what());
  } else if (!is_in_step_with_first) {
    std::this_thread::sleep_for(std::chrono::seconds(2));
  }
  return error.code();
}

ExitCode run(const CommandLine& line) {
  if (!line.version && !(line.help && line.command.empty())) require_valid_command(line);
  if (!needs_ranks(line)) {
    if (launcher_task() == 0) run_alone(line);
    return ExitCode::finished;
  }
  const MpiSession session;
  const World world;
  ExitCode outcome{};
  try {
    world.together([&] { outcome = run_on_ranks(line, world); });
  } catch (const Error& error) {
    return report(error, world.size() > 1);
  }
  return outcome;
}

}  // namespace
}  // namespace skerry

int skerry_run_program(const std::vector<std::string>& words) {
  try {
    return static_cast<int>(skerry::run(skerry::parse_command_line(words)));
  } catch (const std::exception&) {
    return static_cast<int>(skerry::report(skerry::current_error(), false));
  }
}
