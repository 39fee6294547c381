#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/config.hpp"

namespace skerry {

struct CommandLine {
  std::string command;
  std::vector<std::string> files;
  Config settings;
  std::string prompt;
  std::string out;
  std::string interface;
  int port = 0;
  std::string csv;
  std::optional<std::string> only;
  bool help = false;
  bool version = false;
  bool dry_run = false;
  bool quick = false;
  bool overwrite = false;
  bool list = false;
  bool verbose = false;
  bool markdown = false;
};

/// Parses the words after the program's name. Throws InputError.
CommandLine parse_command_line(const std::vector<std::string>& words);

/// The commands and their flags.
std::string usage();

}  // namespace skerry
