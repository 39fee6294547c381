#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace skerry {

using Words = std::vector<std::string>;

/// Removes "--ranks K" from the arguments and returns K, which is 1 without it. Throws InputError.
int take_ranks(Words& arguments);

/// Runs the command `self` on that many ranks, under the mpirun that belongs to `mpi_library`, and returns
/// its exit code.
int run_ranks(int ranks, const std::filesystem::path& mpi_library, const Words& self, const Words& arguments);

/// Runs the program, and returns the code for this process to exit with. Under run_ranks(), the program's own
/// code goes back through a file, since mpirun would answer any code but 0 with a paragraph of complaint.
int run_as_rank(const std::function<int()>& program);

}  // namespace skerry
