#include "narrow_cases.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <map>
#include <random>

#include "base/elements.h"
#include "base/error.h"
#include "codegen/isa.h"
#include "engine/plan/packing.h"
#include "ir/build.h"
#include "ir/headroom.h"
#include "ir/nibbles.h"
#include "passes/fusion/fuse.h"
#include "reference/interpreter.h"
#include "reference/primitives.h"
#include "tile/schedule.h"

namespace headrace::testing {
namespace {

using ir::Nibbles;
using ir::Value;

// Relative to the largest result. The operands are exact, so only the float32 sums are rounded.
constexpr double kTolerance = 1e-5;
// The schedules divide their work for this many threads, so that large cases have several tasks.
constexpr int kThreads = 3;

/// How a case differs from the product of two random matrices, of which the right one is constant.
enum Trait : unsigned {
  kFed = 1,  ///< The right operand is an argument, so it is not packed.
  /// Each row of the left operand and each column of the right one repeats an end of its range.
  kExtreme = 2,
  kOpen = 4,  ///< The number of rows is a symbol.
  kLeftTransposed = 8,
  kRightTransposed = 16,
  kBiased = 32,  ///< The product has an epilogue.
};

struct DotCase {
  std::string_view name;
  int64_t m, k, n;
  unsigned traits = 0;
  int64_t batches = 1;
};

// A depth of 8200 makes three blocks or more for every micro-kernel, and the last one is shorter.
constexpr DotCase kDots[] = {
    {"one row", 1, 72, 150},
    {"one step", 3, 4, 5},
    {"ragged columns", 13, 40, 37},
    {"many rows", 151, 24, 64, kBiased},
    {"many columns", 14, 264, 300, kBiased},
    {"one column", 3, 40, 1},
    {"batches", 5, 12, 18, 0, 3},
    {"deep", 7, 8200, 19},
    {"extreme", 4, 8200, 6, kExtreme},
    {"odd depth", 4, 37, 6, kExtreme},
    {"depth of pairs", 3, 38, 9},
    {"transposed left", 5, 16, 9, kLeftTransposed},
    {"transposed weights", 2, 20, 21, kRightTransposed},
    {"open rows", 1, 24, 35, kOpen},
    {"open rows", 2, 24, 35, kOpen},
    {"open rows", 3, 24, 35, kOpen},
    {"open rows", 5, 24, 35, kOpen},
    {"open rows", 11, 24, 35, kOpen},
    {"open rows", 100, 24, 35, kOpen},
    {"open rows, deep", 13, 4104, 5, kOpen | kBiased},
    {"fed, in place", 2, 1100, 11, kFed | kExtreme},
    {"fed, copied", 54, 21, 37, kFed},
    {"fed, transposed", 4, 35, 19, kFed | kRightTransposed},
};

struct NibbleCase {
  DotCase dot;
  int64_t group;
};

constexpr NibbleCase kNibbleDots[] = {
    {{"one row", 1, 256, 70}, 128},
    {{"one row, deep", 1, 2144, 19}, 32},
    {{"ragged columns", 7, 24, 37}, 8},
    {{"deep", 3, 2144, 19}, 32},
    {{"deep, many rows", 40, 2144, 70}, 32},
    {{"open rows", 11, 64, 35, kOpen}, 32},
    {{"fed, in place", 2, 64, 11, kFed, 2}, 16},
    {{"fed, copied", 54, 64, 37, kFed}, 32},
};

struct ConvCase {
  std::string_view name;
  Shape image, filter;
  ir::ConvSpec spec;
  unsigned traits = 0;
};

std::vector<ConvCase> convolutions() {
  return {
      {"padded", {2, 6, 6, 8}, {3, 3, 8, 20}, {{1, 1}, {1, 1}, {1, 1}, {1, 1}}, kBiased},
      {"deep", {1, 4, 4, 520}, {3, 3, 520, 6}, {{1, 1}, {1, 1}, {0, 0}, {0, 0}}, kExtreme},
      // The terms of one step may come from two neighbouring pixels.
      {"three channels", {1, 7, 10, 3}, {3, 4, 3, 9}, {{2, 2}, {1, 1}, {0, 0}, {0, 0}}},
      // Here they may not, although the whole depth is a multiple of four.
      {"dilated", {1, 5, 5, 6}, {2, 2, 6, 9}, {{1, 1}, {2, 2}, {0, 0}, {0, 0}}},
      {"grouped", {3, 8, 8}, {3, 4, 10}, {{1}, {1}, {0}, {0}, 2}},
      {"open height", {1, 5, 4, 4}, {2, 2, 4, 7}, {{1, 1}, {1, 1}, {0, 0}, {0, 0}}, kOpen},
      {"depthwise", {1, 4, 4, 9}, {3, 3, 1, 9}, {{1, 1}, {1, 1}, {0, 0}, {0, 0}, 9}},
      {"fed", {1, 4, 5, 4}, {2, 2, 4, 7}, {{1, 1}, {1, 1}, {0, 0}, {0, 0}}, kFed},
  };
}

std::pair<double, double> range_of(DType dtype) {
  switch (dtype) {
    case DType::U8: return {0, 255};
    case DType::I8: return {-128, 127};
    case DType::I16:
    case DType::I32: return {-32768, 32767};
    default: return {-1, 1};
  }
}

class CaseMaker {
 public:
  explicit CaseMaker(const MicroKernel& kernel) : kernel_(kernel) {}

  NarrowCase dot(const DotCase& spec) {
    const auto [name, m, k, n, traits, batches] = spec;
    const bool turns_left = (traits & kLeftTransposed) != 0;
    const bool turns_right = (traits & kRightTransposed) != 0;
    const Tensor left = numbers(kernel_.left, {batches, turns_left ? k : m, turns_left ? m : k},
                                (traits & kExtreme) != 0 ? k : 0);
    const Tensor right = numbers(kernel_.right, {batches, turns_right ? n : k, turns_right ? k : n},
                                 (traits & kExtreme) != 0 ? 1 : 0);
    NarrowCase one = make(left, right, traits, n, [&](Value a, Value b) {
      return ir::dot(turns_left ? ir::transpose(a, {0, 2, 1}) : a,
                     turns_right ? ir::transpose(b, {0, 2, 1}) : b, kernel_.sums);
    });
    one.name = fmt::format("{}, {}x{}x{}", name, m, k, n);
    // A product with one column becomes a reduction.
    one.needs_instruction = n > 1 && takes_instruction(traits, k);
    return one;
  }

  NarrowCase conv(const ConvCase& spec) {
    const bool is_extreme = (spec.traits & kExtreme) != 0;
    const int64_t pixels_in_row = spec.image[spec.image.size() - 2];
    const Tensor image =
        numbers(kernel_.left, spec.image, is_extreme ? pixels_in_row * spec.image.back() : 0);
    const Tensor filter = numbers(kernel_.right, spec.filter, is_extreme ? 1 : 0);
    NarrowCase one = make(image, filter, spec.traits, spec.filter.back(), [&](Value a, Value b) {
      return ir::conv(a, b, spec.spec, kernel_.sums);
    });
    one.name = fmt::format("convolution, {}", spec.name);
    one.needs_instruction = takes_instruction(spec.traits, filter.dim(-2));
    return one;
  }

  NarrowCase dot(const DotCase& spec, Nibbles nibbles) {
    const auto [name, m, k, n, traits, batches] = spec;
    const Tensor left = numbers(DType::F32, {batches, m, k});
    const Tensor words = Tensor::empty(DType::U32, {batches, nibbles.rows_for(k), n});
    for (int64_t i = 0; i < words.size(); ++i) {
      const bool holds_levels = i / n % nibbles.rows_in_group() < nibbles.level_words();
      const auto levels = static_cast<uint32_t>(random_());
      // Each half of the word is a small float, so it serves as either kind of step.
      const uint32_t upper = small_float() & 0xFFFF0000;
      words.data<uint32_t>()[i] = holds_levels ? levels : upper | small_float() >> 16;
    }
    NarrowCase one =
        make(left, words, traits, n, [&](Value a, Value b) { return ir::dot(a, b, nibbles); });
    one.name = fmt::format("{}, {}x{}x{}, {} steps", name, m, k, n,
                           nibbles.steps == Nibbles::Steps::Exact ? "exact" : "compact");
    return one;
  }

 private:
  double fraction() { return static_cast<double>(random_() >> 11) * 0x1p-53; }
  uint32_t small_float() { return std::bit_cast<uint32_t>(static_cast<float>(2 * fraction() - 1)); }

  bool takes_instruction(unsigned traits, int64_t adjacent_terms) const {
    return kernel_.instruction && (traits & kFed) == 0 &&
           adjacent_terms % kernel_.terms_at_once() == 0;
  }

  /// Random numbers from the whole range. Given a `run`, that many of each end of it, in turn.
  Tensor numbers(DType dtype, const Shape& shape, int64_t run = 0) {
    // Any four weights within these limits have headroom, and four at one of them use all of it.
    constexpr double kQuarter = ir::Headroom::kLargestSum / 4.0;
    const bool leaves_room = kernel_.needs_headroom && dtype == DType::I8;
    const auto [low, high] = leaves_room ? std::pair(-kQuarter, kQuarter) : range_of(dtype);
    const bool is_whole = !is_float(dtype);
    const Tensor wide = Tensor::empty(DType::F64, shape);
    double* values = wide.data<double>();
    for (int64_t i = 0, count = wide.size(); i < count; ++i) {
      if (run > 0) {
        values[i] = i / run % 2 == 0 ? low : high;
      } else {
        values[i] = is_whole ? low + std::floor(fraction() * (high - low + 1))
                             : low + fraction() * (high - low);
      }
    }
    return reference::convert(wide, dtype);
  }

  NarrowCase make(const Tensor& left, const Tensor& right, unsigned traits, int64_t columns,
                  const std::function<Value(Value, Value)>& multiply) {
    const bool is_fed = (traits & kFed) != 0;
    const Tensor bias = numbers(kernel_.sums, {columns});
    const auto graph_for = [&](const Extents& left_shape) {
      auto graph = std::make_shared<ir::Graph>();
      const Value a = graph->add_param({left.dtype(), left_shape});
      const Value b =
          is_fed ? graph->add_param({right.dtype(), right.shape()}) : ir::constant(*graph, right);
      const Value sums =
          kernel_.needs_headroom ? ir::with_headroom(multiply(a, b)) : multiply(a, b);
      graph->add_result((traits & kBiased) != 0 ? sums + ir::constant(*graph, bias) : sums);
      return graph;
    };
    NarrowCase one{.symbols = std::make_unique<Symbols>(),
                   .graph = graph_for(left.shape()),
                   .arguments = {left}};
    if (is_fed) one.arguments.push_back(right);
    Workers alone;
    one.wanted = reference::run(*one.graph, one.arguments, alone)[0];
    if (is_float(kernel_.sums)) {
      for (double value : to_doubles(one.wanted))
        one.allowed_error = std::max(one.allowed_error, kTolerance * std::abs(value));
    }
    if ((traits & kOpen) != 0) {
      Extents shape = left.shape();
      shape[1] = one.symbols->symbol(0, left.dim(1));
      one.sizes = {left.dim(1)};
      one.graph = graph_for(shape);
    }
    return one;
  }

  MicroKernel kernel_;
  std::mt19937_64 random_{1};
};

Shape present_values(const Extents& extents) {
  Shape values;
  for (const Extent& extent : extents) values.push_back(extent.example());
  return values;
}

}  // namespace

std::vector<MicroKernel> narrow_kernels() {
  using enum DType;
  std::vector<MicroKernel> kernels(micro_kernels().begin(), micro_kernels().end());
  kernels.insert(kernels.end(), {{"widening", U8, I8, I32},
                                 {"widening", I8, I8, I32},
                                 {"widening", F32, I8, F32},
                                 {"widening", F32, F16, F32},
                                 {"widening", F32, BF16, F32},
                                 {"nibbles", F32, U32, F32}});
  return kernels;
}

std::string label_of(const MicroKernel& kernel) {
  return fmt::format("{}_{}_{}", kernel.name, kernel.left, kernel.right);
}

tile::Target target_for(Isa isa, const MicroKernel& kernel) {
  tile::Target target = codegen::target_of(isa);
  if (kernel.instruction) target.features = {*kernel.instruction};
  return target;
}

std::vector<NarrowCase> narrow_cases(const MicroKernel& kernel) {
  CaseMaker maker(kernel);
  std::vector<NarrowCase> cases;
  if (kernel.name == "nibbles") {
    for (const auto& [spec, group] : kNibbleDots) {
      for (Nibbles::Steps steps : {Nibbles::Steps::Exact, Nibbles::Steps::Compact})
        cases.push_back(maker.dot(spec, {group, steps}));
    }
    return cases;
  }
  for (const DotCase& spec : kDots) cases.push_back(maker.dot(spec));
  for (const ConvCase& spec : convolutions()) cases.push_back(maker.conv(spec));
  return cases;
}

bool BareProgram::uses(Feature instruction) const {
  return std::ranges::any_of(launches, [&](const Launch& launch) {
    return std::ranges::any_of(launch.kernel.insts, [&](const tile::Inst& inst) {
      return inst.op == tile::Op::AddProducts && static_cast<Feature>(inst.imm) == instruction;
    });
  });
}

BareProgram bare_program(const NarrowCase& one, const tile::Target& target) {
  passes::DerivedConstants derived;
  Workers alone;
  const passes::Cpu cpu{target.vector_bytes, target.vector_registers, target.l1_bytes,
                        target.l2_bytes, target.features};
  passes::PassContext context{derived, alone, {cpu, kThreads}};
  const ir::GraphPtr optimized = passes::optimize(one.graph, context, {});
  const ir::Graph& graph = *optimized;

  BareProgram program;
  const auto add = [&](const Tensor& tensor) {
    program.buffers.push_back(tensor);
    return static_cast<int>(program.buffers.size()) - 1;
  };
  std::map<ir::Id, int> slots;
  const auto slot_of = [&](ir::Id id) {
    id = ir::storage_of(graph, id);
    if (slots.contains(id)) return slots[id];
    const ir::Node& node = graph[id];
    if (node.prim == ir::Prim::Param) return slots[id] = add(one.arguments[node.position()]);
    if (node.prim == ir::Prim::Constant) return slots[id] = add(node.constant()->tensor());
    const Tensor unwritten = Tensor::empty(node.type.dtype, present_values(node.type.shape));
    std::memset(unwritten.raw(), 0xFF, unwritten.bytes());
    return slots[id] = add(unwritten);
  };
  for (const ir::Group& group : passes::fuse(graph)) {
    HR_ASSERT(group.kind == ir::Group::Kind::Loop || group.kind == ir::Group::Kind::Dot);
    const tile::Scheduled scheduled =
        tile::schedule(tile::Form(graph, group).isolated(), {target, kThreads});
    BareProgram::Launch launch{scheduled.kernel, {}, present_values(scheduled.kernel.settings)};
    for (const auto& [role, index, terms] : scheduled.bindings) {
      using enum tile::Binding::Role;
      int slot = -1;
      if (role == Input) slot = slot_of(group.inputs[index].node);
      if (role == Output) slot = slot_of(group.outputs[index]);
      if (role == Packed) {
        const ir::Id weights = graph[group.anchor].inputs[1];
        slot = add(engine::packed_operand(graph, weights, index, terms, context)->tensor());
      }
      launch.slots.push_back(slot);
    }
    program.launches.push_back(std::move(launch));
  }
  program.result = slot_of(graph.results()[0]);
  return program;
}

}  // namespace headrace::testing
