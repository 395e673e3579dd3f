#include "formats/proto/wire.h"

#include <bit>
#include <cstring>
#include <utility>

#include <protozero/buffer_string.hpp>

#include "base/shape.h"
#include "formats/proto/message_file.h"

namespace headrace::formats {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read without swapping bytes");

using WireType = protozero::pbf_wire_type;

[[noreturn]] void cut_short() { damaged("it ends in the middle of a value; is it truncated?"); }

template <class F>
auto decoding(const F& step) {
  try {
    return step();
  } catch (const protozero::end_of_buffer_exception&) {
    cut_short();
  } catch (const protozero::exception&) {
    damaged("its bytes are not a protocol buffer");
  }
}

uint64_t key_of(int field, WireType type) {
  return static_cast<uint64_t>(field) << 3 | static_cast<uint64_t>(type);
}

}  // namespace

uint64_t take_varint(std::string_view& bytes) {
  const char* next = bytes.data();
  const uint64_t value =
      decoding([&] { return protozero::decode_varint(&next, bytes.data() + bytes.size()); });
  bytes.remove_prefix(next - bytes.data());
  return value;
}

std::string_view take_bytes(std::string_view& bytes, uint64_t count) {
  if (count > bytes.size()) cut_short();
  const std::string_view front = bytes.substr(0, count);
  bytes.remove_prefix(count);
  return front;
}

void append_varint(std::string& bytes, uint64_t value) {
  protozero::add_varint_to_buffer(&bytes, value);
}

uint32_t take_fixed32(std::string_view& bytes) {
  uint32_t value = 0;
  take_bytes(bytes, sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
  return value;
}

void append_fixed32(std::string& bytes, uint32_t value) {
  bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
}

Reader::Reader(std::string_view bytes, const MessageFile* file)
    : reader_(bytes.data(), bytes.size()), file_(file) {}

bool Reader::next() {
  unread_ = decoding([&] {
    if (unread_) reader_.skip();
    return reader_.next();
  });
  field_ = static_cast<int>(reader_.tag());
  return unread_;
}

void Reader::consume(WireType type) {
  HR_ASSERT(unread_);
  if (reader_.wire_type() != type) damaged("field {} holds the wrong kind of value", field_);
  unread_ = false;
}

Reader Reader::message() {
  if (depth_ >= kMaxNesting) damaged("messages nest deeper than the limit of {}", kMaxNesting);
  Reader inner(bytes(), file_);
  inner.depth_ = depth_ + 1;
  return inner;
}

std::string_view Reader::bytes() {
  consume(WireType::length_delimited);
  const protozero::data_view view = decoding([&] { return reader_.get_view(); });
  return {view.data(), view.size()};
}

int64_t Reader::integer() {
  consume(WireType::varint);
  return decoding([&] { return reader_.get_int64(); });
}

uint32_t Reader::fixed32() {
  consume(WireType::fixed32);
  return decoding([&] { return reader_.get_fixed32(); });
}

void Reader::append_integers(std::vector<int64_t>& values) {
  if (reader_.wire_type() != WireType::length_delimited) {
    values.push_back(integer());
    return;
  }
  for (std::string_view packed = bytes(); !packed.empty();) {
    values.push_back(static_cast<int64_t>(take_varint(packed)));
  }
}

void Reader::append_fixed(std::string& raw, size_t width) {
  if (reader_.wire_type() == WireType::length_delimited) {
    const std::string_view packed = bytes();
    if (packed.size() % width != 0) cut_short();
    raw += packed;
  } else if (width == sizeof(uint32_t)) {
    append_fixed32(raw, fixed32());
  } else {
    consume(WireType::fixed64);
    const uint64_t value = decoding([&] { return reader_.get_fixed64(); });
    raw.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
}

void Reader::copy(std::string_view part, void* to) const {
  if (file_ != nullptr) {
    file_->copy(part, to);
  } else {
    part.copy(static_cast<char*>(to), part.size());
  }
}

std::string Reader::copy(std::string_view part) const {
  std::string bytes(part.size(), '\0');
  copy(part, bytes.data());
  return bytes;
}

void Writer::append(std::string_view bytes) {
  if (pieces_.empty() || pieces_.back().constant) pieces_.emplace_back();
  pieces_.back().bytes += bytes;
  size_ += bytes.size();
}

void Writer::add_head(int field, WireType type, uint64_t value) {
  std::string head;
  append_varint(head, key_of(field, type));
  if (type == WireType::fixed32 || type == WireType::fixed64) {
    head.append(reinterpret_cast<const char*>(&value), type == WireType::fixed32 ? 4 : 8);
  } else {
    append_varint(head, value);
  }
  append(head);
}

void Writer::add_integer(int field, int64_t value) { add_head(field, WireType::varint, value); }
void Writer::add_fixed32(int field, uint32_t value) { add_head(field, WireType::fixed32, value); }
void Writer::add_fixed64(int field, uint64_t value) { add_head(field, WireType::fixed64, value); }

void Writer::add_bytes(int field, std::string_view bytes) {
  add_head(field, WireType::length_delimited, bytes.size());
  append(bytes);
}

void Writer::add_text(int field, std::string_view text) {
  if (!text.empty()) add_bytes(field, text);
}

void Writer::add_elements(int field, ConstantPtr constant) {
  HR_ASSERT(is_plain(constant->dtype()));
  const uint64_t length = element_count(constant->shape()) * size_of(constant->dtype());
  add_head(field, WireType::length_delimited, length);
  pieces_.back().constant = std::move(constant);
  size_ += length;
}

void Writer::add_message(int field, Writer message) {
  add_head(field, WireType::length_delimited, message.size_);
  const uint64_t total = size_ + message.size_;
  for (Piece& piece : message.pieces_) {
    append(piece.bytes);
    pieces_.back().constant = std::move(piece.constant);
  }
  size_ = total;
}

void Writer::write_to(const std::function<void(std::string_view)>& sink) const {
  if (size_ > kMaxMessageSize) {
    fail(ErrorCode::ResourceExhausted,
         "the graph would take {} bytes, but a GraphDef cannot hold more than 2 GiB", size_);
  }
  for (const Piece& piece : pieces_) {
    sink(piece.bytes);
    if (!piece.constant) continue;
    const Tensor tensor = piece.constant->tensor();
    sink({static_cast<const char*>(tensor.raw()), tensor.bytes()});
  }
}

std::string Writer::str() const {
  std::string bytes;
  if (size_ <= kMaxMessageSize) bytes.reserve(size_);
  write_to([&](std::string_view piece) { bytes += piece; });
  return bytes;
}

}  // namespace headrace::formats
