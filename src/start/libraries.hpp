#pragma once

#include <filesystem>
#include <string>
#include <vector>

// Users upgrade torch and MPI without building Skerry again. If the program were linked to them, that would
// end in the loader's error or in a crash. So they are checked first, and these functions throw InputError.

namespace skerry {

using Program = int (*)(const std::vector<std::string>& arguments);

/// LibTorch's folder: `root`, or the build's if that is null.
std::filesystem::path find_torch(const char* root);

/// Loads `file`, or the build's MPI if that is null, and returns its path.
std::filesystem::path load_mpi(const char* file);

Program load_program(const std::filesystem::path& torch_root);

}  // namespace skerry
