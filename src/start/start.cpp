#include "start/start.hpp"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <iostream>

#include "skerry/error.hpp"
#include "start/libraries.hpp"
#include "start/ranks.hpp"

namespace skerry {
namespace {

// LLVM's OpenMP keeps a file in /dev/shm until it is shut down. Older OpenMPs of GCC have no such call.
void shut_down_open_mp() {
  constexpr int omp_pause_hard = 2;
  void* pause = ::dlsym(RTLD_DEFAULT, "omp_pause_resource_all");
  if (pause != nullptr) reinterpret_cast<int (*)(int)>(pause)(omp_pause_hard);
}

// Exit handlers run newest first, so this comes after a plug-in's and before LibTorch's, which would spend a
// quarter of a short run on taking its operators apart.
void leave_at_once(int status, void* /*unused*/) {
  std::fflush(nullptr);
  shut_down_open_mp();
  std::_Exit(status);
}

int start(const Words& self, Words arguments, const char* torch_root, const char* mpi_library) {
  const int ranks = take_ranks(arguments);
  const std::filesystem::path torch = find_torch(torch_root);
  const std::filesystem::path mpi = load_mpi(mpi_library);
  if (ranks > 1) return run_ranks(ranks, mpi, self, arguments);
  const Program program = load_program(torch);
  ::on_exit(leave_at_once, nullptr);
  return run_as_rank([&] { return program(arguments); });
}

}  // namespace
}  // namespace skerry

void skerry_start(int argc, char** argv, int own_words, const char* torch_root, const char* mpi_library) {
  int code = 0;
  try {
    code = skerry::start({argv, argv + own_words}, {argv + own_words, argv + argc}, torch_root, mpi_library);
  } catch (const skerry::Error& error) {
    std::cerr << skerry::concat("skerry: error: ", error.what(), "\n");
    code = static_cast<int>(error.code());
  }
  std::exit(code);
}
