#pragma once

#include <filesystem>
#include <string>

namespace skerry {

/// Copies the example configs, plug-ins, job scripts and text to a folder, and returns what to tell the user.
/// Files that are there already stay as they are.
std::string copy_examples(const std::filesystem::path& folder);

}  // namespace skerry
