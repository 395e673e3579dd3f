#pragma once

// Protocol buffers' binary encoding. Malformed bytes are always a DataLoss error.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include <protozero/pbf_reader.hpp>

#include "base/constant.h"
#include "base/error.h"

namespace headrace::formats {

/// Protocol buffers' own limits.
inline constexpr int kMaxNesting = 100;
inline constexpr uint64_t kMaxMessageSize = (uint64_t{1} << 31) - 1;

template <class... Args>
[[noreturn]] void damaged(fmt::format_string<Args...> format, Args&&... args) {
  throw_error(ErrorCode::DataLoss, format, fmt::make_format_args(args...));
}

/// Removes a varint from the front of `bytes`.
uint64_t take_varint(std::string_view& bytes);
/// Removes `count` bytes from the front of `bytes`.
std::string_view take_bytes(std::string_view& bytes, uint64_t count);
void append_varint(std::string& bytes, uint64_t value);
/// Little-endian, as in all of TensorFlow's files.
uint32_t take_fixed32(std::string_view& bytes);
void append_fixed32(std::string& bytes, uint32_t value);

class MessageFile;

/// Steps through the fields of a message. A field that is not read is skipped.
class Reader {
 public:
  /// If `bytes` are those of a MessageFile, pass it too.
  explicit Reader(std::string_view bytes, const MessageFile* file = nullptr);

  bool next();
  int field() const { return field_; }

  Reader message();
  std::string_view bytes();
  std::string string() { return std::string(bytes()); }
  int64_t integer();
  /// An `int32` or an enum.
  int small_integer() { return static_cast<int>(integer()); }
  uint32_t fixed32();
  /// Elements of a repeated field, packed or not.
  void append_integers(std::vector<int64_t>& values);
  void append_fixed(std::string& raw, size_t width);

  /// What `next` has not yet reached.
  std::string_view rest() const { return {reader_.data().data(), reader_.data().size()}; }
  /// Copies a part of the message, even one that a MessageFile has left on the disk.
  void copy(std::string_view part, void* to) const;
  std::string copy(std::string_view part) const;

 private:
  void consume(protozero::pbf_wire_type type);

  protozero::pbf_reader reader_;
  const MessageFile* file_;
  int depth_ = 0;
  int field_ = 0;
  bool unread_ = false;
};

/// Builds a message. Tensors are referred to, and are read one at a time when it is written out.
class Writer {
 public:
  void add_integer(int field, int64_t value);
  void add_fixed32(int field, uint32_t value);
  void add_fixed64(int field, uint64_t value);
  void add_bytes(int field, std::string_view bytes);
  /// Leaves out an empty string, as proto3 does.
  void add_text(int field, std::string_view text);
  /// The elements of a plain tensor, as a bytes field.
  void add_elements(int field, ConstantPtr constant);
  void add_message(int field, Writer message);

  uint64_t size() const { return size_; }
  /// Throws if the message is past kMaxMessageSize.
  void write_to(const std::function<void(std::string_view)>& sink) const;
  std::string str() const;

 private:
  /// Some bytes, and then perhaps the elements of a tensor.
  struct Piece {
    std::string bytes;
    ConstantPtr constant;
  };
  void append(std::string_view bytes);
  void add_head(int field, protozero::pbf_wire_type type, uint64_t value);

  std::vector<Piece> pieces_;
  uint64_t size_ = 0;
};

}  // namespace headrace::formats
