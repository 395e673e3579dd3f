#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>

#include "kernels/arrays/sparse.h"
#include "kernels/interrupts.h"

namespace headrace::kernels {
namespace {

// Integers or strings, which have an order, by their positions.
class Members {
 public:
  explicit Members(const Tensor& values)
      : values_(values), numbers_(values.dtype() == DType::String ? Shape() : to_ints(values)) {}

  auto less() const {
    return [this](int64_t a, int64_t b) {
      if (!numbers_.empty()) return numbers_[a] < numbers_[b];
      return values_.data<std::string>()[a] < values_.data<std::string>()[b];
    };
  }

  void make_set(Shape& positions, Pacer& pacer) const {
    pacer.advance();
    std::sort(positions.begin(), positions.end(), pacer.paced(less()));
    const auto equal = [&](int64_t a, int64_t b) { return !less()(a, b); };
    positions.erase(std::unique(positions.begin(), positions.end(), equal), positions.end());
  }

 private:
  Tensor values_;
  Shape numbers_;
};

Shape leading_shape(const Sparse& sets) {
  require(sets.shape.size() >= 2, "sets must have rank 2 or more, but have shape {}", sets.shape);
  sets.indices.check_inside(sets.shape);
  return {sets.shape.begin(), sets.shape.end() - 1};
}

Shape set_of(const Sparse& sets, int64_t entry) {
  return {sets.indices[entry].begin(), sets.indices[entry].end() - 1};
}

}  // namespace

Sparse all_entries(const Tensor& dense) {
  const int rank = dense.rank();
  const Tensor indices = Tensor::empty(DType::I64, {dense.size(), rank});
  for (int64_t i = 0; i < dense.size(); ++i) {
    int64_t rest = i;
    for (int axis = rank; axis-- > 0; rest /= dense.dim(axis)) {
      indices.data<int64_t>()[i * rank + axis] = rest % dense.dim(axis);
    }
  }
  return {indices, dense.reshaped({dense.size()}), Tensor::of(dense.shape())};
}

Tensors set_operation(const Sparse& a, const Sparse& b, SetOperation operation, Workers& workers) {
  Shape shape = leading_shape(a);
  require(shape == leading_shape(b), "sets of shapes {} and {} do not pair up", a.shape, b.shape);
  const Tensor values = join_rows(Tensors{a.values, b.values});
  const Members members(values);
  std::map<Shape, std::pair<Shape, Shape>> pairs;
  Pacer pacer(workers);
  for (int64_t i = 0; i < a.values.size(); ++i) {
    pacer.advance();
    pairs[set_of(a, i)].first.push_back(i);
  }
  for (int64_t i = 0; i < b.values.size(); ++i) {
    pacer.advance();
    pairs[set_of(b, i)].second.push_back(a.values.size() + i);
  }
  Entries entries;
  shape.push_back(0);
  for (auto& [place, pair] : pairs) {
    auto& [x, y] = pair;
    members.make_set(x, pacer);
    members.make_set(y, pacer);
    if (operation == SetOperation::SecondOnly) x.swap(y);
    Shape result;
    const auto into = std::back_inserter(result);
    if (operation == SetOperation::Union) {
      std::set_union(x.begin(), x.end(), y.begin(), y.end(), into, members.less());
    } else if (operation == SetOperation::Intersection) {
      std::set_intersection(x.begin(), x.end(), y.begin(), y.end(), into, members.less());
    } else {
      std::set_difference(x.begin(), x.end(), y.begin(), y.end(), into, members.less());
    }
    for (int64_t k = 0; k < std::ssize(result); ++k)
      entries.add(joined(place, Shape{k}), result[k]);
    shape.back() = std::max<int64_t>(shape.back(), std::ssize(result));
  }
  return entries.to_sparse(values, shape);
}

Tensor set_sizes(const Sparse& sets, Workers& workers) {
  Tensor sizes = Tensor::zeros(DType::I32, leading_shape(sets));
  const Shape strides = strides_of(sizes.shape());
  const Members members(sets.values);
  std::map<int64_t, Shape> by_offset;
  Pacer pacer(workers);
  for (int64_t i = 0; i < sets.values.size(); ++i) {
    pacer.advance();
    by_offset[std::inner_product(strides.begin(), strides.end(), sets.indices[i].begin(),
                                 int64_t{0})]
        .push_back(i);
  }
  for (auto& [offset, positions] : by_offset) {
    members.make_set(positions, pacer);
    sizes.data<int32_t>()[offset] = static_cast<int32_t>(positions.size());
  }
  return sizes;
}

}  // namespace headrace::kernels
