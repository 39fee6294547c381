#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "skerry/section.hpp"

namespace skerry {

/// The rows of a table whose cells are parted by commas, semicolons or tabs, without blank rows and comments.
/// A decimal comma becomes a point, unless it could part thousands. Throws InputError.
std::vector<CsvRow> parse_csv(std::string_view bytes, const std::string& source);

}  // namespace skerry
