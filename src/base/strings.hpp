#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "skerry/error.hpp"

namespace skerry {

/// Drops white space at both ends, no-break spaces included.
std::string_view trim(std::string_view text);

/// The trimmed pieces between separators; none for blank text.
std::vector<std::string> split(std::string_view text, char separator);

/// The spelling that keys and keywords are compared in: lower case, with '-' for '_'.
std::string keyword(std::string_view text);

/// "; did you mean X?" for the candidate nearest to a mistyped word, or "" if none is near.
std::string suggestion(std::string_view word, const std::vector<std::string>& candidates);

}  // namespace skerry
