// Generated kernels against the interpreter, on seeded random graphs of awkward sizes.
// HEADRACE_TEST_GRAPHS sets how many, and HEADRACE_TEST_SEED the first seed.

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "agree.h"

namespace headrace::testing {
namespace {

using ir::Fn;
using ir::Value;

constexpr int64_t kMostElements = 40000;

class Generator {
 public:
  explicit Generator(uint64_t seed)
      : random_(seed), dtype_(choose({DType::F32, DType::F32, DType::F64, DType::I32})) {}

  ir::GraphPtr run() {
    Shape shape(1 + pick(random_, 3));
    for (int64_t& extent : shape) extent = extent_of_axis();
    values_.push_back(fresh(shape));
    for (int64_t steps = 3 + pick(random_, 8); steps > 0; --steps) {
      const Value x =
          pick(random_, 4) == 0 ? values_[pick(random_, std::ssize(values_))] : values_.back();
      const Value next = x.rank() == 0 ? ir::broadcast_to(x, {extent_of_axis()}) : step(x);
      if (next.size() <= kMostElements && next.rank() <= 5) values_.push_back(next);
    }
    graph_->add_result(values_.back());
    graph_->add_result(values_[pick(random_, std::ssize(values_))]);
    // Where types allow, results replace parameters, as a variable's new value does.
    std::vector<bool> taken(graph_->params().size());
    for (int r = 0; r < 2; ++r) {
      for (size_t p = 0; p < taken.size(); ++p) {
        if (taken[p] || (*graph_)[graph_->params()[p]].type != (*graph_)[graph_->results()[r]].type)
          continue;
        taken[p] = true;
        graph_->add_alias({r, static_cast<int>(p)});
        break;
      }
    }
    return graph_;
  }

 private:
  template <class T>
  T choose(std::initializer_list<T> options) {
    return options.begin()[pick(random_, std::ssize(options))];
  }
  int64_t extent_of_axis() {
    return pick(random_, 60) == 0
               ? 0
               : choose({1, 2, 3, 4, 5, 6, 7, 8, 9, 13, 16, 17, 24, 31, 32, 33, 65});
  }

  Value fresh(const Shape& shape) {
    if (pick(random_, 4) == 0)
      return ir::constant(*graph_, random_tensor(random_, {dtype_, shape}));
    return graph_->add_param({dtype_, shape});
  }

  Value partner(Value x) {
    for (Value other : values_) {
      if (other.shape() == x.shape() && !other.is(x) && pick(random_, 2) == 0) return other;
    }
    Shape shape = x.shape();
    for (int64_t& extent : shape) extent = pick(random_, 3) == 0 ? 1 : extent;
    return fresh(shape);
  }

  Value resized(Value x, int axis, int64_t extent) {
    Shape shape = x.shape();
    shape[axis] = extent;
    return fresh(shape);
  }

  Value step(Value x) {
    const int axis = static_cast<int>(pick(random_, x.rank()));
    const int64_t extent = x.dim(axis);
    const auto index = [&](const Shape& shape) { return graph_->add_param({DType::I32, shape}); };
    switch (pick(random_, 19)) {
      case 0:
      case 1: return ir::binary(choose({Fn::Add, Fn::Sub, Fn::Mul, Fn::Max}), x, partner(x));
      case 2: return is_float(dtype_) ? ir::tanh(x) : -x;
      case 3: return ir::select(index(x.shape()) < 4, x, partner(x));
      case 4: {
        Shape order(x.rank());
        std::iota(order.begin(), order.end(), 0);
        std::shuffle(order.begin(), order.end(), random_);
        return ir::transpose(x, order);
      }
      case 5: {
        const int64_t factor = choose({2, 3, 4, 8});
        return x.size() > 0 && x.size() % factor == 0
                   ? ir::reshape(x, choose({Shape{-1, factor}, Shape{factor, -1}}))
                   : ir::reshape(x, {x.size()});
      }
      case 6: {
        if (extent == 0) return x;
        const int64_t start = pick(random_, extent);
        const int64_t stride = choose({1, 1, 2, -1});
        return ir::slice_axis(
            x, axis, start,
            1 + pick(random_, stride < 0 ? start + 1 : ceil_div(extent - start, stride)), stride);
      }
      case 7: {
        Shape low(x.rank(), 0);
        Shape high = low;
        Shape interior = low;
        low[axis] = pick(random_, 4);
        high[pick(random_, x.rank())] = pick(random_, 4);
        interior[axis] = choose({0, 0, 0, 1});
        return ir::pad(x, low, high, 2, interior);
      }
      case 8:
        return ir::concat({x, pick(random_, 2) == 0 ? -x : resized(x, axis, 1 + pick(random_, 3))},
                          axis);
      case 9: return ir::reduce(choose({Fn::Add, Fn::Max}), x, {axis});
      case 10:
        return x - ir::reduce(choose({Fn::Add, Fn::Min}), x, {choose({axis, x.rank() - 1})}, true);
      case 11: return ir::gather(x, index({extent_of_axis()}), axis);
      case 12: return ir::dynamic_slice(x, axis, index({}), pick(random_, extent + 1));
      case 13:
        return ir::dynamic_update(x, resized(x, axis, pick(random_, extent + 1)), axis, index({}));
      case 14:
        return ir::scatter(x, index({5}), resized(x, 0, 5), choose({Fn::Add, Fn::None, Fn::Max}));
      case 15:
        return ir::reduce(Fn::Max, ir::windows(x, axis, {choose({2, 3})}, {choose({1, 2})}, {1}),
                          {-1});
      case 16: return x + drawn(x.shape(), axis);
      default: return product(x);
    }
  }

  Value drawn(const Shape& shape, int axis) {
    if (!is_float(dtype_)) return ir::iota(*graph_, dtype_, shape, axis);
    const Value key = graph_->add_param({DType::U64, {}});
    return ir::random(ir::Distribution::Uniform, {dtype_, shape}, key, key, key);
  }

  Value product(Value x) {
    if (x.rank() != 3)
      x = ir::reshape(x, {1, element_count(subshape(x.shape(), 0, x.rank() - 1)), x.dim(-1)});
    const int64_t other = extent_of_axis();
    switch (pick(random_, 3)) {
      case 0: return ir::dot(x, fresh({x.dim(0), x.dim(2), other}));
      case 1: return ir::dot(x, ir::transpose(fresh({x.dim(0), other, x.dim(2)}), {0, 2, 1}));
      default: return ir::dot(fresh({x.dim(0), other, x.dim(1)}), x);
    }
  }

  Random random_;
  DType dtype_;
  std::shared_ptr<ir::Graph> graph_ = std::make_shared<ir::Graph>();
  ir::Values values_;
};

uint64_t setting(const char* name, uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::strtoull(text, nullptr, 10) : otherwise;
}

TEST(RandomGraphs, AgreeWithTheInterpreter) {
  const uint64_t first = setting("HEADRACE_TEST_SEED", 0);
  for (uint64_t seed = first; seed < first + setting("HEADRACE_TEST_GRAPHS", 120); ++seed) {
    SCOPED_TRACE(seed);
    ASSERT_NO_THROW(ASSERT_TRUE(agrees(Generator(seed).run(), seed, 2e-4)));
  }
}

}  // namespace
}  // namespace headrace::testing
