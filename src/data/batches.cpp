// The steps that join elements into batches, and cut them apart again.

#include <utility>

#include "base/elements.h"
#include "base/error.h"
#include "base/shape.h"
#include "data/cursor.h"

namespace headrace::data {
namespace {

/// What it costs to copy a byte that is in no cache.
constexpr double kCyclesPerByte = 0.5;
/// Shuffled rows miss every cache, so the start of a row is asked for this many rows ahead.
constexpr int64_t kRowsAhead = 2;
constexpr size_t kPrefetchedBytes = 256;
constexpr size_t kCacheLine = 64;

void prefetch_start(const void* start, size_t bytes) {
  for (size_t at = 0; at < std::min(bytes, kPrefetchedBytes); at += kCacheLine) {
    __builtin_prefetch(static_cast<const std::byte*>(start) + at);
  }
}

/// The batch of one part of some slices, straight from the tensor that they are rows of.
Tensor gathered(std::span<const Element> rows, const Tensor& whole, Workers& workers) {
  Shape shape = whole.shape();
  const int64_t length = whole.size() / std::exchange(shape[0], std::ssize(rows));
  const size_t bytes = length * size_of(whole.dtype());
  Tensor batch = Tensor::empty(whole.dtype(), std::move(shape));
  workers.parallel_for(std::ssize(rows), kCyclesPerByte * static_cast<double>(bytes),
                       [&](int64_t begin, int64_t end) {
                         for (int64_t i = begin; i < end; ++i) {
                           const int64_t ahead = rows[std::min(i + kRowsAhead, end - 1)].row;
                           prefetch_start(
                               static_cast<const std::byte*>(whole.raw()) + ahead * bytes, bytes);
                           copy_elements(batch, i * length, whole, rows[i].row * length, length);
                         }
                       });
  return batch;
}

/// Calls `write(row, tensor)` for one part of each element.
template <class Write>
void write_rows(const Tensor& batch, std::span<const Element> rows, size_t part, Workers& workers,
                const Write& write) {
  if (batch.size() == 0) return;
  const double bytes = static_cast<double>(batch.bytes()) / static_cast<double>(rows.size());
  workers.parallel_for(std::ssize(rows), kCyclesPerByte * bytes, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) {
      const Tensor& ahead = rows[std::min(row + kRowsAhead, end - 1)].parts[part];
      prefetch_start(ahead.raw(), ahead.bytes());
      write(row, rows[row].parts[part]);
    }
  });
}

Tensor stacked(std::span<const Element> rows, size_t part, Workers& workers) {
  const Tensor& first = rows[0].parts[part];
  for (size_t i = 0; i < rows.size(); ++i) {
    if (const Shape& shape = rows[i].parts[part].shape(); shape != first.shape()) {
      fail(
          "Cannot batch tensors with different shapes in component {}. First element had shape {} "
          "and element {} had shape {}.{}",
          part, first.shape(), i, shape, whence(rows[i]));
    }
  }
  Tensor batch = Tensor::empty(first.dtype(), joined({std::ssize(rows)}, first.shape()));
  write_rows(batch, rows, part, workers, [&](int64_t row, const Tensor& from) {
    copy_elements(batch, row * from.size(), from, 0, from.size());
  });
  return batch;
}

/// `wanted` has -1 for each extent that is to be the longest of the batch.
Shape padded_shape(std::span<const Element> rows, size_t part, const Shape& wanted) {
  Shape shape = wanted;
  for (const Element& row : rows) {
    const Shape& own = row.parts[part].shape();
    if (own.size() != wanted.size()) {
      fail(
          "All elements in a batch must have the same rank as the padded shape for component{}: "
          "expected rank {} but got element with rank {}{}",
          part, wanted.size(), own.size(), whence(row));
    }
    for (size_t axis = 0; axis < own.size(); ++axis) {
      if (wanted[axis] >= 0 && own[axis] > wanted[axis]) {
        fail(ErrorCode::DataLoss, "Attempted to pad to a smaller size than the input element.{}",
             whence(row));
      }
      shape[axis] = std::max(shape[axis], own[axis]);
    }
  }
  return shape;
}

/// Sets `count` elements, at least one, by doubling those that are set.
void fill(const Tensor& to, int64_t offset, int64_t count, const Tensor& filler) {
  copy_elements(to, offset, filler, 0, 1);
  for (int64_t done = 1; done < count; done *= 2) {
    copy_elements(to, offset + done, to, offset, std::min(done, count - done));
  }
}

/// Copies `from` into the first corner of the block of `shape` that starts at `offset`.
void copy_corner(const Tensor& to, int64_t offset, const Shape& shape, const Tensor& from) {
  if (from.size() == 0) return;
  // The axes after `axis` are not padded, so they are copied together with it.
  int axis = from.rank() - 1;
  int64_t inner = 1;
  for (; axis > 0 && from.shape()[axis] == shape[axis]; --axis) inner *= shape[axis];
  const int64_t length = axis < 0 ? 1 : inner * from.shape()[axis];
  for (int64_t line = 0; line < from.size() / length; ++line) {
    int64_t at = offset;
    int64_t rest = line;
    int64_t stride = inner;
    for (int outer = axis - 1; outer >= 0; --outer) {
      stride *= shape[outer + 1];
      at += rest % from.shape()[outer] * stride;
      rest /= from.shape()[outer];
    }
    copy_elements(to, at, from, line * length, length);
  }
}

struct Padding {
  Shape shape;
  Tensor filler;
};

Tensor padded(std::span<const Element> rows, size_t part, const Padding& padding,
              Workers& workers) {
  const Shape shape = padded_shape(rows, part, padding.shape);
  const int64_t size = element_count(shape);
  Tensor batch = Tensor::empty(rows[0].parts[part].dtype(), joined({std::ssize(rows)}, shape));
  write_rows(batch, rows, part, workers, [&](int64_t row, const Tensor& from) {
    if (from.size() < size) fill(batch, row * size, size, padding.filler);
    copy_corner(batch, row * size, shape, from);
  });
  return batch;
}

class Batch final : public Cursor {
 public:
  Batch(const Place& place, bool errors_use_up_batch, std::vector<Padding> paddings)
      : size_(place.integer(0)),
        drops_short_(place.integer(1) != 0),
        errors_use_up_batch_(errors_use_up_batch),
        paddings_(std::move(paddings)) {
    require(size_ > 0, "Batch size must be greater than zero.");
    input_ = place.open_input();
  }

  bool next(Element& element, Demand demand) override {
    std::vector<Element> rows = collect(demand);
    if (rows.empty() || (drops_short_ && std::ssize(rows) < size_)) return false;
    element = {joined_parts(rows, demand.workers)};
    const auto shares_origin = [&](const Element& row) { return row.origin == rows[0].origin; };
    if (std::ranges::all_of(rows, shares_origin)) element.origin = rows[0].origin;
    return true;
  }

 private:
  Tensors joined_parts(std::span<Element> rows, Workers& workers) const {
    Tensors parts;
    const auto has_same_whole = [&](const Element& row) { return row.whole == rows[0].whole; };
    if (paddings_.empty() && rows[0].whole && std::ranges::all_of(rows, has_same_whole)) {
      for (const Tensor& whole : *rows[0].whole) parts.push_back(gathered(rows, whole, workers));
      return parts;
    }
    for (Element& row : rows) row.cut_out();
    for (size_t part = 0; part < rows[0].parts.size(); ++part) {
      parts.push_back(paddings_.empty() ? stacked(rows, part, workers)
                                        : padded(rows, part, paddings_.at(part), workers));
    }
    return parts;
  }

  std::vector<Element> collect(Demand demand) {
    constexpr int64_t kMostReserved = 4096;
    std::vector<Element> rows;
    rows.reserve(std::min(size_, kMostReserved));
    std::exception_ptr error;
    const int64_t in_all = demand.of(size_).count * demand.count;
    for (int64_t taken = 0; input_ && taken < size_ && (!error || errors_use_up_batch_); ++taken) {
      Outcome outcome = Outcome::of(*input_, demand.of(in_all - taken));
      if (outcome.is_end) {
        input_.reset();
      } else if (!outcome.error) {
        rows.push_back(std::move(outcome.element));
      } else if (!error) {
        error = outcome.error;
      }
    }
    if (error) std::rethrow_exception(error);
    return rows;
  }

  int64_t size_;
  bool drops_short_;
  bool errors_use_up_batch_;
  std::vector<Padding> paddings_;
  CursorPtr input_;
};

class Unbatch final : public Cursor {
 public:
  explicit Unbatch(CursorPtr input) : input_(std::move(input)) {}

  bool next(Element& element, Demand demand) override {
    while (row_.row == rows_) {
      Element batch;
      if (!input_->next(batch, demand.of(1))) return false;
      for (const Tensor& part : batch.cut_out()) {
        require(part.rank() > 0, "Input element must have a non-scalar value in each component.");
        require(part.dim(0) == batch.parts[0].dim(0),
                "Input element must have the same batch size in each component. Component 0 had "
                "size {} but another had size {}.",
                batch.parts[0].dim(0), part.dim(0));
      }
      rows_ = batch.parts.at(0).dim(0);
      row_ = {{}, batch.origin, std::make_shared<const Tensors>(std::move(batch.parts))};
    }
    element = row_;
    ++row_.row;
    return true;
  }

 private:
  CursorPtr input_;
  Element row_;  ///< The next to be given.
  int64_t rows_ = 0;
};

}  // namespace

CursorPtr open_batch(const Place& place) {
  return std::make_unique<Batch>(place, place.integer(2) != 0, std::vector<Padding>());
}

CursorPtr open_padded_batch(const Place& place) {
  const size_t parts = (place.step->arguments.size() - 2) / 2;
  std::vector<Padding> paddings;
  for (size_t i = 0; i < parts; ++i) {
    paddings.push_back({to_ints(place.argument(2 + i)), place.argument(2 + parts + i)});
    require(paddings.back().filler.rank() == 0, "All padding values must be scalars");
  }
  return std::make_unique<Batch>(place, false, std::move(paddings));
}

CursorPtr open_unbatch(const Place& place) { return std::make_unique<Unbatch>(place.open_input()); }

}  // namespace headrace::data
