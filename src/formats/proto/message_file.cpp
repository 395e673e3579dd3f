#include "formats/proto/message_file.h"

#include <sys/mman.h>

#include <algorithm>

#include "formats/proto/wire.h"
#include "platform/pages.h"

namespace headrace::formats {
namespace {

constexpr uint64_t kLargeField = uint64_t{1} << 16;
constexpr uint64_t kReadAhead = uint64_t{1} << 14;
// A field's key and its length are a varint each.
constexpr uint64_t kLongestHead = uint64_t{2} * protozero::max_varint_length;

}  // namespace

MessageFile::MessageFile(const std::string& path, Proto type) : file_(path) {
  if (file_.size() > kMaxMessageSize) damaged("it is larger than a protocol buffer can be (2 GiB)");
  if (file_.size() == 0) return;
  image_ = platform::map_sparse_pages(file_.size());
  if (image_ == nullptr) {
    fail(ErrorCode::ResourceExhausted, "cannot allocate {} bytes", file_.size());
  }
  try {
    load_message(type, 0, file_.size(), 0);
    load_until(file_.size());
  } catch (...) {
    munmap(image_, file_.size());
    throw;
  }
}

MessageFile::~MessageFile() {
  if (image_ != nullptr) munmap(image_, file_.size());
}

void MessageFile::load_until(uint64_t end) {
  if (end <= loaded_) return;
  end = std::min(std::max(end, loaded_ + kReadAhead), file_.size());
  file_.read(loaded_, image_ + loaded_, end - loaded_);
  loaded_ = end;
}

bool MessageFile::load_message(Proto type, uint64_t position, uint64_t end, int depth) {
  while (position < end) {
    load_until(std::min(position + kLongestHead, end));
    std::string_view rest(image_ + position, end - position);
    const uint64_t key = take_varint(rest);
    uint64_t length = 0;
    switch (static_cast<protozero::pbf_wire_type>(key & 7)) {
      case protozero::pbf_wire_type::varint: take_varint(rest); break;
      case protozero::pbf_wire_type::fixed32: length = 4; break;
      case protozero::pbf_wire_type::fixed64: length = 8; break;
      case protozero::pbf_wire_type::length_delimited: length = take_varint(rest); break;
      default: return false;
    }
    const uint64_t start = end - rest.size();
    take_bytes(rest, length);
    position = start + length;
    if (length < kLargeField) continue;
    const FieldSchema* field = find_field(type, static_cast<int>(key >> 3));
    if (field == nullptr) continue;
    if (field->type == Proto::Content) {
      loaded_ = std::max(loaded_, position);
    } else if (is_message(field->type) && depth < kMaxNesting) {
      if (!load_message(field->type, start, position, depth + 1)) return false;
    }
  }
  return true;
}

void MessageFile::copy(std::string_view part, void* to) const {
  if (part.size() < kLargeField) {
    part.copy(static_cast<char*>(to), part.size());
  } else {
    file_.read(part.data() - image_, to, part.size());
  }
}

}  // namespace headrace::formats
