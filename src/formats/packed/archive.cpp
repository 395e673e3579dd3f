#include "formats/packed/archive.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <cerrno>
#include <clocale>
#include <cstdlib>
#include <memory>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/tensors/numbers.h"

namespace headrace::formats {
namespace {

namespace fs = std::filesystem;
using namespace std::string_view_literals;

constexpr int64_t kMostEntries = 10'000;
constexpr int64_t kDeepestEntry = 32;
constexpr size_t kBlockBytes = size_t{1} << 20;
constexpr const char* kLimitVariable = "HEADRACE_MAX_UNPACKED_BYTES";

/// libarchive converts names to the thread's locale, and in the default one refuses all but ASCII.
class Utf8Locale {
 public:
  Utf8Locale() : own_(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr)), before_(uselocale(own_)) {}
  Utf8Locale(const Utf8Locale&) = delete;
  Utf8Locale& operator=(const Utf8Locale&) = delete;
  ~Utf8Locale() {
    uselocale(before_);
    if (own_ != nullptr) freelocale(own_);
  }

 private:
  locale_t own_;
  locale_t before_;
};

/// Goes through the entries of an archive.
class EntryReader {
 public:
  explicit EntryReader(const InputFile& file) : file_(&file) {
    archive* reader = archive_.get();
    // Zstd is left out, since TensorFlow exports its own, which would stand in for the system's.
    for (const auto support :
         {archive_read_support_format_tar, archive_read_support_format_zip_seekable,
          archive_read_support_filter_gzip, archive_read_support_filter_bzip2,
          archive_read_support_filter_xz})
      support(reader);
    archive_read_set_read_callback(reader, read_block);
    archive_read_set_seek_callback(reader, seek);
    archive_read_set_callback_data(reader, this);
    if (archive_read_open1(reader) != ARCHIVE_OK) refuse();
  }
  EntryReader(const EntryReader&) = delete;
  EntryReader& operator=(const EntryReader&) = delete;
  ~EntryReader() = default;

  /// Null after the last. The entry has a name.
  archive_entry* next() {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(archive_.get(), &entry);
    if (status == ARCHIVE_EOF) return nullptr;
    if ((status != ARCHIVE_OK && status != ARCHIVE_WARN) ||
        archive_entry_pathname(entry) == nullptr)
      refuse();
    count_entries(1);
    return entry;
  }

  /// Throws once there have been too many.
  void count_entries(int64_t count) {
    entries_ += count;
    if (entries_ > kMostEntries) {
      fail(ErrorCode::ResourceExhausted, "{} holds more than {} files and folders",
           in_quotes(file_->path()), kMostEntries);
    }
  }

  /// The next part of the present entry, which is empty at its end.
  std::string_view read(std::string& buffer) {
    const la_ssize_t count = archive_read_data(archive_.get(), buffer.data(), buffer.size());
    if (count < 0) refuse();
    return {buffer.data(), static_cast<size_t>(count)};
  }

 private:
  static la_ssize_t read_block(archive* reader, void* self, const void** block) {
    EntryReader& from = *static_cast<EntryReader*>(self);
    const size_t count = std::min<uint64_t>(kBlockBytes, from.file_->size() - from.position_);
    try {
      from.file_->read(from.position_, from.block_.data(), count);
    } catch (const Error& error) {
      archive_set_error(reader, EIO, "%s", error.what());  // NOLINT(*-vararg)
      return ARCHIVE_FATAL;
    }
    from.position_ += count;
    *block = from.block_.data();
    return static_cast<la_ssize_t>(count);
  }

  static la_int64_t seek(archive* /*reader*/, void* self, la_int64_t offset, int whence) {
    EntryReader& from = *static_cast<EntryReader*>(self);
    const uint64_t size = from.file_->size();
    const uint64_t start = whence == SEEK_SET ? 0 : whence == SEEK_END ? size : from.position_;
    if (start + offset > size) return ARCHIVE_FATAL;
    from.position_ = start + offset;
    return static_cast<la_int64_t>(from.position_);
  }

  [[noreturn]] void refuse() const {
    const char* reason = archive_error_string(archive_.get());
    fail(ErrorCode::DataLoss, "cannot read {} as a tar or zip archive; is it cut short? ({})",
         in_quotes(file_->path()), printable(reason != nullptr ? reason : "damaged data"));
  }

  Utf8Locale locale_;
  const InputFile* file_;
  std::string block_ = std::string(kBlockBytes, '\0');
  uint64_t position_ = 0;
  int64_t entries_ = 0;
  std::unique_ptr<archive, int (*)(archive*)> archive_{archive_read_new(), archive_read_free};
};

/// Where an entry goes, relative to the folder. Empty for the folder itself.
fs::path checked_path(archive_entry* entry, const std::string& archive_path) {
  const fs::path given = archive_entry_pathname(entry);
  const auto refuse = [&](std::string_view reason) {
    fail(ErrorCode::PermissionDenied, "{} is refused: its entry {} {}", in_quotes(archive_path),
         in_quotes(given.string()), reason);
  };
  fs::path path;
  for (const fs::path& step : given) {
    if (step == ".." || step.is_absolute()) refuse("leads out of its folder");
    if (step != "." && !step.empty()) path /= step;
  }
  if (std::distance(path.begin(), path.end()) > kDeepestEntry) refuse("lies too deep");
  const auto type = archive_entry_filetype(entry);
  if (type == AE_IFLNK || archive_entry_hardlink(entry) != nullptr)
    refuse("is a link. Pack the files themselves, with `tar --dereference --hard-dereference`");
  if (type != AE_IFDIR && (type != AE_IFREG || path.empty())) refuse("is not a file or a folder");
  if (archive_entry_is_encrypted(entry) != 0) refuse("is encrypted");
  return path;
}

}  // namespace

bool starts_archive(std::string_view head) {
  constexpr size_t kTarMagicAt = 257;
  const auto starts_head = [&](std::string_view magic) { return head.starts_with(magic); };
  return std::ranges::any_of(std::array{"PK\3\4"sv, "\x1f\x8b"sv, "BZh"sv, "\3757zXZ"sv},
                             starts_head) ||
         // A graph's names may hold these letters too, but not with what follows them here.
         (head.size() > kTarMagicAt && (head.substr(kTarMagicAt).starts_with("ustar\00000"sv) ||
                                        head.substr(kTarMagicAt).starts_with("ustar  \0"sv)));
}

bool is_keras_archive(const InputFile& file) {
  if (file.size() < 2 || file.read(0, 2) != "PK") return false;
  std::set<std::string> names;
  EntryReader reader(file);
  while (archive_entry* entry = reader.next()) names.insert(archive_entry_pathname(entry));
  return names.contains("config.json") && names.contains("metadata.json") &&
         !names.contains("saved_model.pb");
}

// Weights hardly compress, so a file that grows a hundredfold is not a model, unless it is small.
uint64_t most_unpacked_bytes(uint64_t packed_bytes) {
  if (const char* chosen = std::getenv(kLimitVariable); chosen != nullptr && *chosen != '\0') {
    const std::optional<uint64_t> limit = parse_unsigned(chosen);
    require(limit.has_value(), "{} is {}, but must be a number of bytes", kLimitVariable,
            in_quotes(chosen));
    return limit.value_or(0);
  }
  constexpr uint64_t kAlwaysAllowed = uint64_t{256} << 20;
  constexpr uint64_t kNeverPassed = uint64_t{64} << 30;
  return std::clamp(100 * std::min(packed_bytes, kNeverPassed), kAlwaysAllowed, kNeverPassed);
}

// No link is ever made, so a path without ".." cannot leave the folder.
void unpack_archive(const InputFile& file, const fs::path& folder) {
  const uint64_t limit = most_unpacked_bytes(file.size());
  uint64_t written = 0;
  const auto require_room = [&](uint64_t bytes) {
    if (bytes <= limit - written) return;
    fail(ErrorCode::ResourceExhausted,
         "{} unpacks to more than {} bytes; if you trust it, set {} to a higher limit",
         in_quotes(file.path()), limit, kLimitVariable);
  };
  std::string buffer(kBlockBytes, '\0');
  std::set<fs::path> folders = {""};
  make_folders(folder);
  EntryReader reader(file);
  while (archive_entry* entry = reader.next()) {
    const fs::path path = checked_path(entry, file.path());
    const bool is_folder = archive_entry_filetype(entry) == AE_IFDIR;
    // The folders that an entry only implies count as entries too.
    if (is_folder) folders.insert(path);
    for (fs::path above = path.parent_path(); folders.insert(above).second;
         above = above.parent_path())
      reader.count_entries(1);
    make_folders(folder / (is_folder ? path : path.parent_path()));
    require_room(std::max<la_int64_t>(archive_entry_size(entry), 0));
    if (is_folder) continue;
    OutputFile output(folder / path);
    // An entry may hold more than it declares.
    for (std::string_view part; !(part = reader.read(buffer)).empty(); written += part.size()) {
      require_room(part.size());
      output.write(part);
    }
    output.commit();
  }
}

}  // namespace headrace::formats
