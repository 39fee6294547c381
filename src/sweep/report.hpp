// What a sweep prints.
#pragma once

#include "sweep/checks.hpp"

namespace skerry {

/// A line for each run, with its number, what its folder holds and its name. A script gets the same as
/// events.
std::string listing(const Numbered& runs);

/// `twin` is the number of the run that it was retimed from, if it was.
std::string outcome_line(size_t number, const Numbered& runs, const RunResult& end,
                         std::optional<size_t> twin);

std::string closing_lines(const StudyFile& study, const Numbered& runs, bool is_brief, const RunResult& end);

/// All ranks call this.
void show_dry_run(const Numbered& runs, const World& world, Log& log);

}  // namespace skerry
