#include "base/launcher.hpp"

#include <unistd.h>

#include <fstream>
#include <set>

#include "skerry/error.hpp"

namespace skerry {

std::optional<pid_t> local_mpirun() {
  const std::set<std::string> launchers{"(mpirun)", "(mpiexec)", "(prterun)", "(orterun)", "(prte)"};
  for (pid_t parent = ::getppid(); parent > 1;) {
    std::ifstream status(concat("/proc/", parent, "/stat"));
    pid_t process = 0;
    std::string name;
    char state = 0;
    if (!(status >> process >> name >> state >> parent)) break;
    if (launchers.contains(name)) return process;
  }
  return std::nullopt;
}

}  // namespace skerry
