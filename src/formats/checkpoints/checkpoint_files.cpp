// A checkpoint is two files, and only one file can be replaced at a time. But the index says how
// many shards there are, that number is part of each shard's name, and readers open only the shards
// that hold a tensor. So the new data can first go by a name that the old index does not use:
//
//   step                                          what a reader then finds
//   1. the data gets the name data-00000-of-00002  the old checkpoint
//   2. the index is replaced, saying two shards    the new one
//   3. the data gets the name data-00000-of-00001  the new one
//   4. the index is replaced, saying one shard     the new one, under the usual names
//   5. the other shards are removed

#include "formats/checkpoints/checkpoint_files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <filesystem>
#include <thread>

#include "base/error.h"
#include "base/termination.h"
#include "formats/checkpoints/slice.h"
#include "formats/checkpoints/table.h"
#include "formats/proto/wire.h"

namespace headrace::formats {
namespace {

namespace fs = std::filesystem;

constexpr int kInterimShards = 2;

/// Makes saves into one folder take turns, from whichever process. The folder is not ours, and
/// another program may keep it locked, so a save that has waited long goes ahead regardless.
class FolderLock {
 public:
  explicit FolderLock(const fs::path& folder)
      : descriptor_(open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC)) {
    using std::chrono::steady_clock;
    const steady_clock::time_point limit = steady_clock::now() + std::chrono::seconds(10);
    while (flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
           steady_clock::now() < limit) {
      std::this_thread::sleep_for(std::chrono::milliseconds(2));
    }
  }
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock() {
    if (descriptor_ < 0) return;
    flock(descriptor_, LOCK_UN);
    close(descriptor_);
  }

 private:
  int descriptor_;
};

/// Whether the checkpoint that is there reads the file that the new data is to replace.
bool has_one_shard(const std::string& prefix) {
  std::error_code error;
  if (!fs::is_regular_file(shard_path(prefix, 0, 1), error)) return false;
  try {
    Table index = parse_table(read_file(prefix + ".index"));
    for (Reader header(index[""]); header.next();) {
      if (header.field() == 1) return header.small_integer() == 1;
    }
    return false;
  } catch (const Error& problem) {
    // An index that is missing or damaged is no checkpoint. Any other might be one.
    return problem.code() != ErrorCode::NotFound && problem.code() != ErrorCode::DataLoss;
  }
}

bool is_shard_suffix(std::string_view text) {
  return std::ranges::equal(text, std::string_view(".data-#####-of-#####"), [](char c, char form) {
    return form == '#' ? c >= '0' && c <= '9' : c == form;
  });
}

/// Removes the shards of the checkpoints that were replaced, and what killed saves left.
void remove_stale_files(const fs::path& folder, const std::string& name) {
  std::error_code error;
  for (fs::directory_iterator it(folder, error), end; !error && it != end; it.increment(error)) {
    const std::string file = it->path().filename();
    if (file.starts_with(name) && is_shard_suffix(std::string_view(file).substr(name.size()))) {
      if (file != shard_path(name, 0, 1)) unlink(it->path().c_str());
    } else {
      OutputFile::remove_if_abandoned(it->path());
    }
  }
}

}  // namespace

void replace_checkpoint(const std::string& prefix, OutputFile& data,
                        const std::function<std::string(int shards)>& index_for) {
  // Both indexes are written first, so that a full disk changes nothing.
  OutputFile index(prefix + ".index");
  index.write(index_for(1));
  index.flush();
  OutputFile interim_index(prefix + ".index");
  interim_index.write(index_for(kInterimShards));
  interim_index.flush();
  data.flush();

  const fs::path path(prefix);
  const fs::path folder = path.has_parent_path() ? path.parent_path() : ".";
  const TerminationDelay delay;
  const FolderLock lock(folder);
  if (has_one_shard(prefix)) {
    data.duplicate_as(shard_path(prefix, 0, kInterimShards));
    interim_index.commit();
  }
  data.commit();
  index.commit();
  remove_stale_files(folder, path.filename());
}

}  // namespace headrace::formats
