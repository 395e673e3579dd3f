#pragma once

#include <cstdint>
#include <string_view>

#include "base/file.h"
#include "formats/proto/schema.h"

namespace headrace::formats {

/// A binary message in a file, read without the elements of its large tensors. Those go from the
/// file straight to their place, so a frozen graph's weights are never in memory twice.
class MessageFile {
 public:
  MessageFile(const std::string& path, Proto type);
  MessageFile(const MessageFile&) = delete;
  MessageFile& operator=(const MessageFile&) = delete;
  ~MessageFile();

  /// As long as the file, but a `tensor_content` field may only be read through `copy`.
  std::string_view bytes() const { return {image_, file_.size()}; }
  /// Copies a part of `bytes()` that is, or contains, whole fields.
  void copy(std::string_view part, void* to) const;

 private:
  void load_until(uint64_t end);
  /// Returns false at bytes that make no sense, which the parser will describe.
  bool load_message(Proto type, uint64_t position, uint64_t end, int depth);

  InputFile file_;
  char* image_ = nullptr;
  /// Everything before this offset has been read, or left out on purpose.
  uint64_t loaded_ = 0;
};

}  // namespace headrace::formats
