#include "batches.h"

#include <algorithm>
#include <cstring>

#include "headrace/profile.h"

namespace headrace::python {
namespace {

/// Shuffled rows miss every cache, so the start of a row is asked for this many rows ahead.
constexpr size_t kRowsAhead = 2;
constexpr size_t kPrefetchedBytes = 256;
constexpr size_t kCacheLine = 64;

void expect(bool condition, const char* problem) {
  if (!condition) throw Error(ErrorCode::InvalidArgument, problem);
}

Shape with_rows(Shape shape, int64_t rows) {
  shape.at(0) = rows;
  return shape;
}

void gather(const std::byte* from, size_t row_bytes, std::span<const int64_t> rows, std::byte* to) {
  for (size_t i = 0; i < rows.size(); ++i) {
    const std::byte* ahead = from + rows[std::min(i + kRowsAhead, rows.size() - 1)] * row_bytes;
    for (size_t at = 0; at < std::min(row_bytes, kPrefetchedBytes); at += kCacheLine) {
      __builtin_prefetch(ahead + at);
    }
    std::memcpy(to + i * row_bytes, from + rows[i] * row_bytes, row_bytes);
  }
}

}  // namespace

Batches::Batches(const nb::list& arrays, nb::handle order, int64_t batch_size)
    : batch_size_(batch_size) {
  expect(batch_size > 0 && nb::len(arrays) > 0, "batches need an array and a positive size");
  for (const nb::handle array : arrays) arrays_.push_back(from_numpy(array, {}, "data"));
  rows_ = arrays_[0].tensor.dim(0);
  batch_size_ = std::min(batch_size_, std::max<int64_t>(rows_, 1));
  for (const Borrowed& array : arrays_) {
    expect(is_plain(array.tensor.dtype()) && array.tensor.dim(0) == rows_,
           "batches need arrays of numbers with equally many rows");
  }
  if (order.is_none()) return;
  order_ = from_numpy(order, {}, "order").tensor.clone();
  const std::span<int64_t> rows = order_.values<int64_t>();
  expect(order_.size() == rows_ &&
             std::ranges::all_of(rows, [&](int64_t row) { return row >= 0 && row < rows_; }),
         "the order of the batches must list each row");
  for (const Borrowed& array : arrays_) {
    buffers_.push_back(
        Tensor::empty(array.tensor.dtype(), with_rows(array.tensor.shape(), batch_size_)));
  }
}

void Batches::cut(int64_t index, std::span<Tensor> batch) {
  expect(index >= 0 && index < count(), "there is no such batch");
  const InputWait waiting;
  const int64_t first = index * batch_size_;
  const int64_t rows = std::min(batch_size_, rows_ - first);
  for (size_t i = 0; i < arrays_.size(); ++i) {
    const Tensor& array = arrays_[i].tensor;
    const size_t row_bytes = array.bytes() / rows_;
    auto* data = static_cast<std::byte*>(array.raw());
    if (order_.defined()) {
      auto* buffer = static_cast<std::byte*>(buffers_[i].raw());
      gather(data, row_bytes, order_.values<int64_t>().subspan(first, rows), buffer);
      data = buffer;
    } else {
      data += first * row_bytes;
    }
    batch[i] = Tensor::borrow(array.dtype(), with_rows(array.shape(), rows), data);
  }
}

Tensor concatenate(std::span<const Tensor> parts) {
  if (parts.size() == 1) return parts[0];
  int64_t rows = 0;
  for (const Tensor& part : parts) {
    expect(is_plain(part.dtype()) && part.dtype() == parts[0].dtype() &&
               with_rows(part.shape(), 0) == with_rows(parts[0].shape(), 0),
           "the batches' results differ in shape");
    rows += part.dim(0);
  }
  Tensor result = Tensor::empty(parts[0].dtype(), with_rows(parts[0].shape(), rows));
  auto* next = static_cast<std::byte*>(result.raw());
  for (const Tensor& part : parts) {
    next = std::copy_n(static_cast<const std::byte*>(part.raw()), part.bytes(), next);
  }
  return result;
}

}  // namespace headrace::python
