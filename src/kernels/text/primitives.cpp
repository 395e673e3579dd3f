#include "kernels/text/primitives.h"

#include <algorithm>

#include "kernels/interrupts.h"
#include "kernels/rows.h"

namespace headrace::kernels {
namespace {

constexpr double kCyclesPerString = 15;

void copy_string(std::string& to, const std::string& from) {
  // Empty strings are common as padding, and need no call.
  if (from.empty()) return to.clear();
  to = from;
}

/// Calls `visit(begin, end)` on ranges of `count` strings, and polls between them.
template <class Visit>
void for_each_range(int64_t count, Workers& workers, const Visit& visit) {
  constexpr int64_t kLongest = 1 << 16;
  workers.parallel_for(count, kCyclesPerString, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kLongest) {
      if (first > begin) workers.poll();
      visit(first, std::min(first + kLongest, end));
    }
  });
}

/// The same, with each range cut where rows of `width` end: `visit(row, first column, count)`.
template <class Visit>
void for_each_run(int64_t rows, int64_t width, Workers& workers, const Visit& visit) {
  for_each_range(rows * width, workers, [&](int64_t begin, int64_t end) {
    int64_t row = begin / width;
    for (int64_t column = begin % width; begin < end; ++row, column = 0) {
      const int64_t count = std::min(width - column, end - begin);
      visit(row, column, count);
      begin += count;
    }
  });
}

/// An axis of a copy, and how far a step along it moves in the target and in the source.
struct Axis {
  int64_t extent;
  int64_t to;
  int64_t from;
};

/// As few axes as visit the same cells in the same order, and at least one.
std::vector<Axis> merged_axes(const Shape& shape, const Shape& to, const Shape& from) {
  std::vector<Axis> axes = {{1, 0, 0}};
  for (size_t a = 0; a < shape.size(); ++a) {
    if (shape[a] == 1) continue;
    Axis& last = axes.back();
    if (last.extent == 1 || (last.to == to[a] * shape[a] && last.from == from[a] * shape[a])) {
      last = {last.extent * shape[a], to[a], from[a]};
    } else {
      axes.push_back({shape[a], to[a], from[a]});
    }
  }
  return axes;
}

void copy_block(std::string* to, const Shape& to_strides, const std::string* from,
                const Shape& from_strides, const Shape& shape, Workers& workers) {
  const std::vector<Axis> axes = merged_axes(shape, to_strides, from_strides);
  const Axis inner = axes.back();
  for_each_run(element_count(shape) / inner.extent, inner.extent, workers,
               [&](int64_t row, int64_t column, int64_t count) {
                 int64_t target = column * inner.to;
                 int64_t source = column * inner.from;
                 for (size_t a = axes.size() - 1; a-- > 0;) {
                   const int64_t place = a > 0 ? row % axes[a].extent : row;
                   target += place * axes[a].to;
                   source += place * axes[a].from;
                   if (a > 0) row /= axes[a].extent;
                 }
                 for (int64_t i = 0; i < count; ++i)
                   copy_string(to[target + i * inner.to], from[source + i * inner.from]);
               });
}

/// The strings of an operand, or copies of its only one.
class Operand {
 public:
  explicit Operand(const Tensor& x) : first_(x.data<std::string>()), step_(x.size() == 1 ? 0 : 1) {}
  const std::string& operator[](int64_t i) const { return first_[i * step_]; }

 private:
  const std::string* first_;
  int64_t step_;
};

}  // namespace

void view_strings(const Tensor& x, const Shape& start, const Shape& axis, const Shape& step,
                  const Tensor& out, Workers& workers) {
  if (out.size() == 0) return;
  const Shape strides = strides_of(x.shape());
  const std::string* first = x.data<std::string>();
  for (int a = 0; a < x.rank(); ++a) first += start[a] * strides[a];
  Shape steps(out.rank());
  for (int j = 0; j < out.rank(); ++j) {
    if (axis[j] >= 0 && out.dim(j) > 1) steps[j] = step[j] * strides[axis[j]];
  }
  copy_block(out.data<std::string>(), strides_of(out.shape()), first, steps, out.shape(), workers);
}

void concat_strings(Inputs parts, int axis, const Tensor& out, Workers& workers) {
  const Shape strides = strides_of(out.shape());
  std::string* next = out.data<std::string>();
  for (const Tensor& part : parts) {
    if (part.size() == 0) continue;
    copy_block(next, strides, part.data<std::string>(), strides_of(part.shape()), part.shape(),
               workers);
    next += part.dim(axis) * strides[axis];
  }
}

void pad_strings(const Tensor& x, const Tensor& filler, const Shape& low, const Shape& interior,
                 const Tensor& out, Workers& workers) {
  fill_rows(out, filler, workers);
  if (x.size() == 0) return;
  Shape strides = strides_of(out.shape());
  std::string* first = out.data<std::string>();
  for (int a = 0; a < x.rank(); ++a) {
    first += low[a] * strides[a];
    if (x.dim(a) > 1) strides[a] *= interior[a] + 1;
  }
  copy_block(first, strides, x.data<std::string>(), strides_of(x.shape()), x.shape(), workers);
}

void gather_strings(const Tensor& x, const Tensor& indices, int axis, const Tensor& out,
                    Workers& workers) {
  if (out.size() == 0) return;
  if (x.size() == 0) return fill_rows(out, Tensor::empty(DType::String, {}), workers);
  const int64_t extent = x.dim(axis);
  const int64_t run = strides_of(x.shape())[axis];
  const int64_t picked = indices.size();
  const auto gather = [&, from = x.data<std::string>(),
                       to = out.data<std::string>()](const auto* rows) {
    for_each_run(out.size() / (picked * run), picked * run, workers,
                 [=](int64_t outer, int64_t column, int64_t count) {
                   std::string* next = to + outer * picked * run + column;
                   const std::string* end = next + count;
                   for (int64_t i = column / run, k = column % run; next < end; ++i, k = 0) {
                     const int64_t row = std::clamp<int64_t>(rows[i], 0, extent - 1);
                     const std::string* source = from + (outer * extent + row) * run;
                     for (; k < run && next < end; ++k) copy_string(*next++, source[k]);
                   }
                 });
  };
  if (indices.dtype() == DType::I32) return gather(indices.data<int32_t>());
  gather(indices.data<int64_t>());
}

void scatter_strings(const Tensor& x, const Tensor& indices, const Tensor& updates, bool appends,
                     const Tensor& out, Workers& workers) {
  if (out.size() == 0) return;
  const Shape rows = to_ints(indices);
  const int64_t width = out.size() / out.dim(0);
  const auto exists = [count = out.dim(0)](int64_t row) { return row >= 0 && row < count; };
  const Operand old(x);
  const std::string* fresh = updates.data<std::string>();
  std::string* to = out.data<std::string>();
  if (appends) {
    for_each_range(out.size(), workers, [=](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) copy_string(to[i], old[i]);
    });
    Pacer pacer(workers);
    for (int64_t i = 0; i < std::ssize(rows); ++i) {
      pacer.advance(width);
      for (int64_t k = 0; k < width && exists(rows[i]); ++k)
        to[rows[i] * width + k] += fresh[i * width + k];
    }
    return;
  }
  Shape last_update(out.dim(0), -1);
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    if (exists(rows[i])) last_update[rows[i]] = i;
  }
  for_each_run(out.dim(0), width, workers, [&](int64_t row, int64_t column, int64_t count) {
    const int64_t update = last_update[row];
    for (int64_t k = column; k < column + count; ++k)
      copy_string(to[row * width + k],
                  update < 0 ? old[row * width + k] : fresh[update * width + k]);
  });
}

void select_strings(const Tensor& condition, const Tensor& if_true, const Tensor& if_false,
                    const Tensor& out, Workers& workers) {
  for_each_range(out.size(), workers,
                 [picks = condition.data<bool>(), a = Operand(if_true), b = Operand(if_false),
                  to = out.data<std::string>()](int64_t begin, int64_t end) {
                   for (int64_t i = begin; i < end; ++i) copy_string(to[i], picks[i] ? a[i] : b[i]);
                 });
}

void compare_strings(const Tensor& a, const Tensor& b, bool negates, const Tensor& out,
                     Workers& workers) {
  for_each_range(
      out.size(), workers,
      [negates, x = Operand(a), y = Operand(b), to = out.data<bool>()](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) to[i] = (x[i] == y[i]) != negates;
      });
}

void join_strings(Inputs parts, std::string_view separator, const Tensor& out, Workers& workers) {
  const std::vector<Operand> operands(parts.begin(), parts.end());
  std::string* to = out.data<std::string>();
  const auto cycles = 2 * kCyclesPerString * static_cast<double>(parts.size());
  workers.parallel_for(out.size(), cycles, [&](int64_t begin, int64_t end) {
    Pacer pacer(workers);
    for (int64_t i = begin; i < end; ++i) {
      pacer.advance(std::ssize(operands));
      to[i].clear();
      for (const Operand& operand : operands) {
        if (&operand != operands.data() && !separator.empty()) to[i] += separator;
        to[i] += operand[i];
      }
    }
  });
}

}  // namespace headrace::kernels
