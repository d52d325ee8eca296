#include "io/temporary_folder.h"

#include <cstdlib>
#include <cstring>

#include "core/error.h"

namespace draftsmith {

TemporaryFolder::TemporaryFolder() {
  std::string name = std::filesystem::temp_directory_path() / "draftsmith-XXXXXX";
  if (mkdtemp(name.data()) == nullptr)
    throw UserError(name, std::strerror(errno), "set TMPDIR to a folder that you may write to");
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace draftsmith
