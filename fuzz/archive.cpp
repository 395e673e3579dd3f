// Tar and zip files. Only plain files and folders may come of one, and only inside their folder.

#include "formats/packed/archive.h"

#include <cstdlib>

#include "target.h"

void headrace::fuzz(std::string_view bytes) {
  namespace fs = std::filesystem;
  setenv("HEADRACE_MAX_UNPACKED_BYTES", "1000000", /*replace=*/1);
  const fs::path outer = scratch_path("outer");
  fs::remove_all(outer);
  write_file(scratch_path("archive"), bytes);
  const InputFile file(scratch_path("archive"));
  may_refuse([&] { formats::is_keras_archive(file); });
  may_refuse([&] { formats::unpack_archive(file, outer / "inner"); });
  for (const fs::directory_entry& item : fs::recursive_directory_iterator(outer)) {
    HR_ASSERT(*item.path().lexically_relative(outer).begin() == "inner");
    HR_ASSERT(!item.is_symlink() && !item.is_other());
  }
}
