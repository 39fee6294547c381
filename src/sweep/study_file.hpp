#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/config.hpp"

namespace skerry {

/// An option that takes each of several values in turn.
struct Axis {
  std::string key;
  std::vector<Setting> values;
  std::string group{};  ///< the keys of its line; axes with the same group take their values in step
};

struct Arm {
  std::string name;        ///< empty in a study that has no arms
  Config config;           ///< its base, the study's options, its own and the command line's, in that order
  std::vector<Axis> grid;  ///< in the order of the file, without the axes that a later source pins
  std::optional<Setting> from{};  ///< ARM or ARM@STEP
};

/// A study file with the command line laid over it.
struct StudyFile {
  /// Throws InputError.
  StudyFile(const std::filesystem::path& path, const Config& command_line, const ReadFile& read);

  std::filesystem::path out;
  std::vector<Arm> arms;
  std::vector<std::string> warnings;
};

/// Whether the text of an INI file has a study's sections, and not only those of a config.
bool is_study(const std::string& text, const std::filesystem::path& path);

}  // namespace skerry
