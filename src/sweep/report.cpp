#include "sweep/report.hpp"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <map>
#include <set>

#include "base/script_event.hpp"
#include "base/strings.hpp"
#include "base/table.hpp"
#include "base/units.hpp"
#include "folder/earlier_run.hpp"
#include "io/metrics.hpp"
#include "io/run_files.hpp"

namespace skerry {
namespace {

Cells outline_cells(size_t number, const StudyRun& run, const std::string& status,
                    const RunOutline& outline) {
  const auto if_known = [&](const std::string& text) { return outline.has_length ? text : "-"; };
  return {concat(number),
          run.name + (run.trunk ? concat(" (from run ", *run.trunk, ")") : ""),
          status,
          concat(outline.nodes),
          format_count(outline.parameters),
          if_known(format_count(outline.steps)),
          if_known(format_count(outline.tokens)),
          format_bytes(outline.memory_bytes),
          if_known(format_seconds(outline.simulated_s))};
}

}  // namespace

std::string listing(const Numbered& runs) {
  std::vector<std::string> lines;
  const auto width = static_cast<int>(std::to_string(runs.back().first).size());
  for (const auto& [number, run] : runs) {
    const std::string status = quick_status(run.folder);
    lines.push_back(concat(std::setw(width), number, "  ", std::left, std::setw(10), status, run.name,
                           run.trunk ? concat(" (from run ", *run.trunk, ")") : ""));
    ScriptEvent("listed")
        .number("number", number)
        .number("trunk", run.trunk)
        .text("status", status)
        .text("name", run.name)
        .text("folder", run.folder.string())
        .write();
  }
  return join(lines, "\n");
}

std::string outcome_line(size_t number, const Numbered& runs, const RunResult& end,
                         std::optional<size_t> twin) {
  const StudyRun& run = runs[number].second;
  size_t name_width = 0;
  for (const auto& [other, each] : runs) name_width = std::max(name_width, each.name.size());
  const std::string start = concat(std::setw(static_cast<int>(concat(runs.size() - 1).size())), number, "  ",
                                   std::left, std::setw(static_cast<int>(name_width)), run.name, "  ");
  const std::string status = quick_status(run.folder);
  if (status == "new")
    return concat(start,
                  run.trunk ? concat("left out, since run ", *run.trunk, " has not got that far") : status);
  const Metrics metrics = read_metrics(run.folder / metrics_file, Keep::last);
  const auto step = metrics.last("train/step");
  const auto loss = metrics.last("eval/global_loss");
  return concat(start, end.had_finished ? "already " : "", status, " at step ",
                step ? std::llround(*step) : metrics.first_step(),
                end.stop_reason.empty() ? "" : concat(" (", end.stop_reason, ")"),
                loss && status == "finished" ? ", validation loss " + format_fixed(*loss, 4) : "",
                twin   ? concat(", retimed from run ", *twin)
                : step ? concat(", after ", format_seconds(metrics.last("time/wall").value_or(0)))
                       : "");
}

std::string closing_lines(const StudyFile& study, const Numbered& runs, bool is_brief, const RunResult& end) {
  const std::string all = listing(runs);  // a script gets its events either way
  if (!is_brief) return concat("\nThe runs in ", study.out.string(), ":\n", all);
  return concat(
      "The runs are in ", study.out.string(), ".",
      end.code == ExitCode::stopped ? " Run the same command, without --overwrite, to resume." : "");
}

void show_dry_run(const Numbered& runs, const World& world, Log& log) {
  std::vector<Cells> table{
      {"Run", "Name", "Status", "Nodes", "Parameters", "Steps", "Tokens", "Memory", "Simulated time"}};
  std::set<std::string> notes;
  std::map<std::string, std::vector<std::string>> warned_runs;  // by the warning
  for (const auto& [number, run] : runs) {
    const bool waits = lacks_trunk(run, world);
    if (run.trunk)
      notes.insert(waits ? "A branch whose trunk has not got that far is planned from step 0."
                         : "The figures of a branch whose trunk has been trained start where it branches.");
    const Config config = waits ? without_trunk(run).config : run.config;
    const RunOutline outline =
        on_ranks_of(run, world, [&](const World& part) { return outline_run(config, part); });
    for (const std::string& warning : outline.warnings) warned_runs[warning].push_back(run.name);
    table.push_back(
        outline_cells(number, run, world.from_root([&] { return quick_status(run.folder); }), outline));
  }
  for (const auto& [warning, names] : warned_runs) {
    log.warn(concat(names.front(),
                    names.size() > 1 ? " and " + counted(std::ssize(names) - 1, "other run") : "", ": ",
                    warning));
  }
  log.line(format_table(table, 3));
  for (const std::string& note : notes) log.line(note);
  log.line("To see all the options of one run, add --only and its number.");
}

}  // namespace skerry
