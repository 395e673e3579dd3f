// Library code notices an interrupt while it works on one large item, with no pool to poll for it.

#include "kernels/interrupts.h"

#include <gtest/gtest.h>

#include <atomic>
#include <memory>
#include <numeric>
#include <thread>

#include "formats/proto/example.h"
#include "kernels/arrays/lookup_table.h"
#include "kernels/arrays/scan.h"
#include "kernels/arrays/sort.h"
#include "kernels/fourier/fft.h"
#include "kernels/linalg/linalg.h"
#include "kernels/signal/ctc.h"
#include "kernels/text/strings.h"

namespace headrace::kernels {
namespace {

/// Lets the first poll pass, which many routines make before they start.
class InterruptedSoon final : public Workers {
 public:
  void poll() override {
    if (++polls_ > 1) fail(ErrorCode::Cancelled, "interrupted");
  }

 private:
  int polls_ = 0;
};

template <class Work>
bool is_interrupted(const Work& work) {
  InterruptedSoon workers;
  try {
    work(workers);
  } catch (const Error& error) {
    return error.code() == ErrorCode::Cancelled;
  }
  return false;
}

Tensor floats(Shape shape) { return Tensor::zeros(DType::F32, std::move(shape)); }
Tensor positions(Shape shape) { return Tensor::zeros(DType::I64, std::move(shape)); }

constexpr int64_t kMany = 1 << 20;

TEST(Interrupts, SortingOneRow) {
  const Tensor keys = floats({1, kMany});
  std::iota(keys.data<float>(), keys.data<float>() + kMany, 0);
  for (const int64_t count : {int64_t{5}, kMany}) {
    EXPECT_TRUE(
        is_interrupted([&](Workers& w) { top_positions(keys, positions({1, count}), true, w); }));
  }
  EXPECT_TRUE(is_interrupted([](Workers& w) {
    find_repeats(floats({kMany, 1}), positions({kMany}), positions({kMany}), w);
  }));
  EXPECT_TRUE(is_interrupted([](Workers& w) { Indices(positions({kMany, 1})).order(w); }));
}

TEST(Interrupts, Arithmetic) {
  EXPECT_TRUE(is_interrupted(
      [](Workers& w) { scan(floats({1, kMany, 1}), floats({1, kMany, 1}), {}, w); }));
  EXPECT_TRUE(is_interrupted([](Workers& w) {
    banded_solve(floats({1024, 1024}), floats({1024, 1}), floats({1024, 1}), true, w);
  }));
  for (const int64_t columns : {1, 64}) {
    EXPECT_TRUE(is_interrupted([&](Workers& w) {
      Tensors out = {floats({1024, columns})};
      triangular_solve(Tensors{floats({1024, 1024}), floats({1024, columns})}, out, w, true, false);
    }));
  }
  EXPECT_TRUE(is_interrupted([](Workers& w) {
    transform_real_rows(floats({1024, 1024}), Tensor::empty(DType::C64, {1024, 513}), w);
  }));
}

TEST(Interrupts, Decompositions) {
  constexpr int64_t kSide = 300;
  const auto square = [](DType dtype) { return Tensor::zeros(dtype, {kSide, kSide}); };
  const Tensors in = {square(DType::F64)};
  for (int64_t i = 0; i < kSide * kSide; ++i) {
    in[0].data<double>()[i] = static_cast<double>(i % (kSide + 1) == 0 ? 9 * kSide : i % 7);
  }
  const Tensor values = Tensor::zeros(DType::F64, {kSide});
  const auto stops = [&](auto decompose, Tensors out) {
    return is_interrupted([&](Workers& w) { decompose(in, out, w); });
  };
  EXPECT_TRUE(stops(cholesky, {square(DType::F64)}));
  EXPECT_TRUE(stops(lu, {square(DType::F64), positions({kSide})}));
  EXPECT_TRUE(stops(qr, {square(DType::F64), square(DType::F64)}));
  EXPECT_TRUE(stops(svd, {values}));
  EXPECT_TRUE(stops(hermitian_eigen, {values}));
  EXPECT_TRUE(stops(matrix_square_root, {square(DType::C128)}));
}

TEST(Interrupts, Sequences) {
  EXPECT_TRUE(is_interrupted([](Workers& w) {
    const Tensor logits = Tensor::zeros(DType::F64, {1024, 1, 2});
    ctc_loss(logits, 0, 1024, Shape(256), true, logits.clone(), w);
  }));
  EXPECT_TRUE(is_interrupted([](Workers& w) {
    const Tensor text = Tensor::of(Strings{std::string(kMany, 'a')});
    tokenize(text, [](std::string_view all) { return split_at_any(all, "", false); }, w);
  }));
}

TEST(Interrupts, ParsingExamples) {
  const std::vector<formats::FeatureKey> keys = {{"x", DType::I64}};
  const Strings many(100'000);
  EXPECT_TRUE(is_interrupted([&](Workers& w) { formats::read_features(many, keys, w); }));
  EXPECT_TRUE(is_interrupted([&](Workers& w) { formats::read_feature_lists(many, keys, w); }));
  Strings one_long(1);
  for (int i = 0; i < 100'000; ++i) one_long[0].append("\n\0", 2);  // An empty map of features.
  EXPECT_TRUE(is_interrupted([&](Workers& w) { formats::read_features(one_long, keys, w); }));
}

Tensor distinct_keys() {
  Shape keys(150'000);
  std::iota(keys.begin(), keys.end(), 0);
  return Tensor::of(keys);
}

TEST(Interrupts, Tables) {
  const Tensor keys = distinct_keys();
  LookupTable table({.is_mutable = true,
                     .empty_key = Tensor::scalar(int64_t{-1}),
                     .least_buckets = 4,
                     .most_load = 0.8});
  EXPECT_TRUE(is_interrupted([&](Workers& w) { table.assign(keys, keys, w); }));
  EXPECT_EQ(table.size(), 0);
  EXPECT_TRUE(is_interrupted([&](Workers& w) { table.insert(keys, keys, w); }));
  Workers alone;
  table.insert(keys, keys, alone);
  const Tensor found = positions(keys.shape());
  EXPECT_TRUE(is_interrupted([&](Workers& w) { table.find(keys, positions({}), found, w); }));
  table.find(keys, positions({}), found, alone);
  EXPECT_TRUE(identical(found, keys));
  EXPECT_TRUE(is_interrupted([&](Workers& w) { table.contents(w); }));
  EXPECT_TRUE(is_interrupted([&](Workers& w) { table.remove(keys, w); }));
  table.remove(keys, alone);
  EXPECT_EQ(table.size(), 0);
}

TEST(Interrupts, OtherThreadsSeeNoPartOfAnInsertion) {
  const Tensor keys = distinct_keys();
  LookupTable table({.is_mutable = true});
  /// Leaves other threads time between the parts.
  struct Slow final : Workers {
    void poll() override { std::this_thread::sleep_for(std::chrono::milliseconds(10)); }
  } slow;
  std::thread writer([&] { table.insert(keys, keys, slow); });
  int64_t seen = 0;
  while (seen == 0) seen = table.size();
  writer.join();
  EXPECT_EQ(seen, keys.size());
}

TEST(Interrupts, AnAbandonedRoutineKeepsItsDataAndThenEnds) {
  const auto may_read = std::make_shared<std::atomic<bool>>(false);
  const auto seen = std::make_shared<std::atomic<int64_t>>(0);
  const auto endless = [=](Inputs in, Outputs /*out*/, Workers& /*workers*/) {
    while (!*may_read) std::this_thread::yield();
    *seen = *in[0].data<int64_t>();
    while (true) end_if_abandoned();
  };
  const Tensors inputs = {Tensor::scalar(int64_t{7})};
  ASSERT_TRUE(is_interrupted([&](Workers& w) { run_abandonably(endless, inputs, {}, w); }));
  EXPECT_EQ(abandoned_threads, 1);
  EXPECT_NO_THROW(end_if_abandoned());
  *inputs[0].data<int64_t>() = 8;
  *may_read = true;
  while (abandoned_threads > 0) std::this_thread::yield();
  EXPECT_EQ(*seen, 7);
}

}  // namespace
}  // namespace headrace::kernels
