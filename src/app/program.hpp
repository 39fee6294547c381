#pragma once

#include <string>
#include <vector>

/// Returns the exit code. src/start looks this up by name, once it has loaded LibTorch.
extern "C" int skerry_run_program(const std::vector<std::string>& words);
