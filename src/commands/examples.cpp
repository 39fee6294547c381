#include "commands/examples.hpp"

#include "base/files.hpp"
#include "base/units.hpp"
#include "skerry/error.hpp"

namespace skerry {

std::string copy_examples(const fs::path& folder) {
  const fs::path shared = library_folder() / SKERRY_SHARE_FROM_LIB;
  int64_t copied = 0;
  int64_t kept = 0;
  try {
    for (const auto& entry :
         fs::recursive_directory_iterator(shared, fs::directory_options::follow_directory_symlink)) {
      if (!entry.is_regular_file() || entry.path().extension() == ".pyc") continue;
      const fs::path target = folder / entry.path().lexically_relative(shared);
      fs::create_directories(target.parent_path());
      ++(fs::copy_file(entry.path(), target, fs::copy_options::skip_existing) ? copied : kept);
    }
  } catch (const fs::filesystem_error& error) {
    throw InputError("cannot copy the examples to ", folder, ": ", error.code().message(),
                     "; choose another folder");
  }
  return concat("Copied ", counted(copied, "file"), " to ", folder.string(),
                kept > 0 ? concat(", and kept the ", kept, " that it had") : "",
                ". In that folder, try: skerry train configs/diloco.ini --ranks 2");
}

}  // namespace skerry
