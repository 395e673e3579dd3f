#include "kernels/tokenizers/flat_model.h"

#include "base/error.h"

namespace headrace::kernels {

void fail_damaged_tokenizer() { fail(ErrorCode::DataLoss, "the tokeniser's model is damaged"); }

FlatTable::FlatTable(const Tensor& model)
    : buffer_(reinterpret_cast<const char*>(model.data<uint8_t>()), model.size()),
      start_(load<uint32_t>(0)) {}

std::string_view FlatTable::part(size_t place, size_t length) const {
  if (place > buffer_.size() || length > buffer_.size() - place) fail_damaged_tokenizer();
  return buffer_.substr(place, length);
}

// A table starts with the distance back to its layout, which holds its own size in bytes, the
// table's size, and then each field's offset in the table.
size_t FlatTable::place_of(int field) const {
  const size_t layout = start_ - load<int32_t>(start_);
  const size_t entry = sizeof(uint16_t) * (2 + field);
  if (entry >= load<uint16_t>(layout)) return 0;
  const auto offset = load<uint16_t>(layout + entry);
  return offset == 0 ? 0 : start_ + offset;
}

std::string_view FlatTable::vector_at(size_t place, size_t element_bytes) const {
  if (place == 0) return {};
  const size_t start = place + load<uint32_t>(place);
  return part(start + sizeof(uint32_t), load<uint32_t>(start) * element_bytes);
}

std::string_view FlatTable::text(int field, size_t i) const {
  const std::string_view offsets = vector_at(place_of(field), sizeof(uint32_t));
  if (i >= offsets.size() / sizeof(uint32_t)) fail_damaged_tokenizer();
  return vector_at(offsets.data() - buffer_.data() + i * sizeof(uint32_t), 1);
}

std::optional<FlatTable> FlatTable::table(int field) const {
  const size_t place = place_of(field);
  if (place == 0) return std::nullopt;
  return FlatTable(buffer_, place + load<uint32_t>(place));
}

}  // namespace headrace::kernels
