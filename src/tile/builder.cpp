#include "tile/builder.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <optional>

#include "base/error.h"
#include "base/half.h"
#include "base/hash.h"
#include "tile/prune.h"

namespace headrace::tile {
namespace {

constexpr Type kIndex{DType::I64, 1};

/// Literals and settings are held zero-extended, so that equal values have equal bits.
uint64_t low_bits(DType dtype, uint64_t bits) {
  if (dtype == DType::Bool) return (bits & 0xFF) != 0 ? 1 : 0;
  return bits & (~uint64_t{0} >> (64 - 8 * size_of(dtype)));
}

uint64_t hash_of(const Inst& inst) {
  uint64_t hash = static_cast<uint64_t>(inst.op) | static_cast<uint64_t>(inst.fn) << 8 |
                  static_cast<uint64_t>(inst.type.dtype) << 16 |
                  static_cast<uint64_t>(inst.type.lanes) << 24;
  hash = hash_mix(hash_mix(0, hash), inst.imm);
  for (Id arg : inst.args) hash = hash_mix(hash, arg);
  for (int lane : inst.pattern) hash = hash_mix(hash, lane);
  return hash;
}

bool same(const Inst& a, const Inst& b) {
  return a.op == b.op && a.fn == b.fn && a.type == b.type && a.imm == b.imm && a.args == b.args &&
         a.pattern == b.pattern;
}

/// The value of an integer or bool literal, or of a splat of one.
std::optional<int64_t> integer_of(Expr x) {
  const Inst* inst = &x.builder->inst(x.id);
  if (inst->op == Op::Splat) inst = &x.builder->inst(inst->args[0]);
  if (inst->op != Op::Literal || is_float(inst->type.dtype)) return std::nullopt;
  return inst->imm;
}

Expr fold_indices(Builder& builder, Fn fn, int64_t a, int64_t b) {
  const auto wrapping = static_cast<uint64_t>(a);
  switch (fn) {
    case Fn::Add: return builder.literal_bits(DType::I64, wrapping + b);
    case Fn::Sub: return builder.literal_bits(DType::I64, wrapping - b);
    case Fn::Mul: return builder.literal_bits(DType::I64, wrapping * b);
    case Fn::Min: return builder.index(std::min(a, b));
    case Fn::Max: return builder.index(std::max(a, b));
    case Fn::Lt: return builder.literal_bits(DType::Bool, a < b ? 1 : 0);
    case Fn::Le: return builder.literal_bits(DType::Bool, a <= b ? 1 : 0);
    default: return {};
  }
}

/// `x fn literal`, where that is one of the two. `value` is the literal's.
Expr fold_identity(Fn fn, Expr x, Expr literal, int64_t value) {
  if (x.dtype() == DType::Bool) {
    if (fn == Fn::And) return value != 0 ? x : literal;
    if (fn == Fn::Or) return value != 0 ? literal : x;
    return {};
  }
  if (value == 1 && (fn == Fn::Mul || fn == Fn::Div)) return x;
  if (value != 0) return {};
  switch (fn) {
    case Fn::Add:
    case Fn::Sub:
    case Fn::Or:
    case Fn::Xor:
    case Fn::Shl:
    case Fn::Shr: return x;
    case Fn::Mul:
    case Fn::And: return literal;
    default: return {};
  }
}

/// A simpler form of `a fn b` on integers, or an undefined Expr.
Expr fold(Fn fn, Expr a, Expr b) {
  const std::optional<int64_t> left = integer_of(a);
  const std::optional<int64_t> right = integer_of(b);
  if (left && right && a.dtype() == DType::I64) {
    if (Expr folded = fold_indices(*a.builder, fn, *left, *right); folded.defined()) return folded;
  }
  if (right) return fold_identity(fn, a, b, *right);
  const bool commutes =
      fn == Fn::Add || fn == Fn::Mul || fn == Fn::And || fn == Fn::Or || fn == Fn::Xor;
  return left && commutes ? fold_identity(fn, b, a, *left) : Expr{};
}

/// An instruction on operands that are splatted to one width. It has the last one's type.
Inst lanewise(Builder& builder, Op op, const Exprs& operands) {
  Inst inst{.op = op, .type = operands.back().type()};
  for (Expr x : operands) inst.type.lanes = std::max(inst.type.lanes, x.lanes());
  inst.args.reserve(operands.size());
  for (Expr x : operands) inst.args.push_back(builder.splat(x, inst.type.lanes).id);
  return inst;
}

void check_address(Expr index, int lanes, Expr mask) {
  HR_ASSERT(index.dtype() == DType::I64 || index.dtype() == DType::I32);
  HR_ASSERT(index.lanes() == 1 || index.lanes() == lanes);
  HR_ASSERT(!mask.defined() || mask.dtype() == DType::Bool);
}

bool is_needed(Expr mask) { return mask.defined() && integer_of(mask) != 1; }

}  // namespace

Type Expr::type() const {
  HR_ASSERT(defined());
  return builder->inst(id).type;
}

Builder::Builder() : open_{0}, depth_of_block_{0} { kernel_.blocks.emplace_back(); }

Expr Builder::add(Inst inst, bool movable) {
  int level = movable ? 0 : depth();
  for (Id arg : inst.args) {
    HR_ASSERT(in_scope({this, arg}));
    level = std::max(level, depth_of({this, arg}));
  }
  const auto id = static_cast<Id>(kernel_.insts.size());
  if (movable) {
    // An equal instruction has the same operands, so it is in the same block.
    const uint64_t hash = hash_of(inst);
    for (auto [it, end] = by_hash_.equal_range(hash); it != end; ++it) {
      if (same(kernel_.insts[it->second], inst)) return {this, it->second};
    }
    by_hash_.emplace(hash, id);
  }
  kernel_.insts.push_back(std::move(inst));
  block_of_.push_back(open_[level]);
  kernel_.blocks[open_[level]].body.push_back(id);
  return {this, id};
}

int Builder::add_buffer(DType dtype, Access access) {
  HR_ASSERT(is_supported(dtype) && access != Access::Scratch);
  kernel_.buffers.push_back({dtype, access});
  return static_cast<int>(kernel_.buffers.size()) - 1;
}

int Builder::add_scratch(DType dtype, const Extent& elements) {
  HR_ASSERT(is_supported(dtype) && elements.example() >= 0);
  kernel_.buffers.push_back({dtype, Access::Scratch, size(kernel_.scratch_bytes).id});
  kernel_.scratch_bytes += round_up(elements * size_of(dtype), 64);
  return static_cast<int>(kernel_.buffers.size()) - 1;
}

Expr Builder::index(int64_t value) { return literal_bits(DType::I64, value); }

Expr Builder::literal(DType dtype, double value) {
  const auto single = static_cast<float>(value);
  switch (dtype) {
    case DType::Bool: return literal_bits(dtype, value != 0 ? 1 : 0);
    case DType::F16: return literal_bits(dtype, Half(single).bits);
    case DType::BF16: return literal_bits(dtype, BFloat16(single).bits);
    case DType::F32: return literal_bits(dtype, std::bit_cast<uint32_t>(single));
    case DType::F64: return literal_bits(dtype, std::bit_cast<uint64_t>(value));
    default:
      HR_ASSERT(value >= -0x1p63 && value < 0x1p64);
      return literal_bits(dtype, value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value))
                                           : static_cast<uint64_t>(value));
  }
}

Expr Builder::literal_bits(DType dtype, uint64_t bits) {
  HR_ASSERT(is_supported(dtype));
  const auto imm = static_cast<int64_t>(low_bits(dtype, bits));
  return add({.op = Op::Literal, .type = {dtype, 1}, .imm = imm}, true);
}

Expr Builder::size(const Extent& value) {
  if (value.is_fixed()) return setting(DType::I64, value.fixed());
  const auto [entry, is_new] = open_sizes_.try_emplace(value);
  if (is_new) {
    entry->second = setting(DType::I64, 0);
    kernel_.settings.back() = value;
  }
  return entry->second;
}

Expr Builder::setting(DType dtype, uint64_t bits) {
  HR_ASSERT(is_supported(dtype));
  const auto number = static_cast<int64_t>(kernel_.settings.size());
  kernel_.settings.emplace_back(static_cast<int64_t>(low_bits(dtype, bits)));
  return add({.op = Op::Setting, .type = {dtype, 1}, .imm = number}, true);
}

Expr Builder::task_begin() { return add({.op = Op::TaskBegin, .type = kIndex}, true); }
Expr Builder::task_end() { return add({.op = Op::TaskEnd, .type = kIndex}, true); }

Expr Builder::apply(Fn fn, Exprs operands) {
  HR_ASSERT(fn != Fn::Cast && fn != Fn::Bitcast && operands.size() == ir::arity_of(fn));
  if (fn == Fn::Select) return select(operands[0], operands[1], operands[2]);
  const DType dtype = operands[0].dtype();
  HR_ASSERT(operands.back().dtype() == dtype && dtype != DType::F16 && dtype != DType::BF16);
  if (operands.size() == 2 && !is_float(dtype)) {
    if (Expr folded = fold(fn, operands[0], operands[1]); folded.defined()) {
      return splat(folded, std::max(operands[0].lanes(), operands[1].lanes()));
    }
  }
  Inst inst = lanewise(*this, Op::Apply, operands);
  inst.fn = fn;
  inst.type.dtype = ir::result_of(fn, dtype);
  HR_ASSERT(is_supported(inst.type.dtype));
  return add(std::move(inst), true);
}

Expr Builder::cast(Expr x, DType dtype) {
  HR_ASSERT(is_supported(dtype));
  if (x.dtype() == dtype) return x;
  if (const auto value = integer_of(x); value && x.dtype() == DType::I64 && is_integer(dtype)) {
    return splat(literal_bits(dtype, *value), x.lanes());
  }
  return add({.op = Op::Apply, .fn = Fn::Cast, .type = {dtype, x.lanes()}, .args = {x.id}}, true);
}

Expr Builder::bitcast(Expr x, DType dtype) {
  if (x.dtype() == dtype) return x;
  const size_t bytes = size_of(x.dtype()) * x.lanes();
  HR_ASSERT(is_supported(dtype) && bytes % size_of(dtype) == 0);
  const Type type{dtype, static_cast<int>(bytes / size_of(dtype))};
  return add({.op = Op::Apply, .fn = Fn::Bitcast, .type = type, .args = {x.id}}, true);
}

Expr Builder::fma(Expr a, Expr b, Expr c) {
  HR_ASSERT(a.dtype() == c.dtype() && b.dtype() == c.dtype());
  if (!is_float(c.dtype())) return a * b + c;
  HR_ASSERT(c.dtype() == DType::F32 || c.dtype() == DType::F64);
  return add(lanewise(*this, Op::Fma, {a, b, c}), true);
}

Expr Builder::add_products(Feature instruction, Expr a, Expr b, Expr sums) {
  HR_ASSERT(a.dtype() == DType::I32 && b.dtype() == DType::I32);
  Inst inst = lanewise(*this, Op::AddProducts, {a, b, sums});
  inst.imm = static_cast<int64_t>(instruction);
  return add(std::move(inst), true);
}

Expr Builder::divide(Expr a, Expr b) {
  HR_ASSERT(a.dtype() == b.dtype() && is_integer(a.dtype()));
  const std::optional<int64_t> left = integer_of(a);
  const std::optional<int64_t> right = integer_of(b);
  const int lanes = std::max(a.lanes(), b.lanes());
  if (right == 1 || left == 0) return splat(a, lanes);
  if (left && right && *right > 0) return splat(literal_bits(a.dtype(), *left / *right), lanes);
  return add(lanewise(*this, Op::Divide, {a, b}), true);
}

Expr Builder::greater(Expr a, Expr b) {
  HR_ASSERT(a.dtype() == b.dtype());
  return add(lanewise(*this, Op::Greater, {a, b}), true);
}

Expr Builder::lesser(Expr a, Expr b) {
  HR_ASSERT(a.dtype() == b.dtype());
  return add(lanewise(*this, Op::Lesser, {a, b}), true);
}

Expr Builder::select(Expr condition, Expr if_true, Expr if_false) {
  HR_ASSERT(condition.dtype() == DType::Bool && if_true.dtype() == if_false.dtype());
  Inst inst = lanewise(*this, Op::Apply, {condition, if_true, if_false});
  if (const auto known = integer_of(condition)) return {this, inst.args[*known != 0 ? 1 : 2]};
  if (inst.args[1] == inst.args[2]) return {this, inst.args[1]};
  inst.fn = Fn::Select;
  return add(std::move(inst), true);
}

Expr Builder::splat(Expr x, int lanes) {
  if (x.lanes() == lanes) return x;
  HR_ASSERT(x.lanes() == 1 && lanes > 1);
  return add({.op = Op::Splat, .type = {x.dtype(), lanes}, .args = {x.id}}, true);
}

Expr Builder::lane_numbers(DType dtype, int lanes) {
  HR_ASSERT(lanes >= 1 && (is_integer(dtype) || dtype == DType::F32 || dtype == DType::F64));
  if (lanes == 1) return literal(dtype, 0);
  return add({.op = Op::Lanes, .type = {dtype, lanes}}, true);
}

Expr Builder::shuffle(Expr a, Expr b, std::vector<int> pattern) {
  if (!b.defined()) b = a;
  HR_ASSERT(a.dtype() == b.dtype() && !pattern.empty());
  const Type type{a.dtype(), static_cast<int>(pattern.size())};
  const int available = a.lanes() + b.lanes();
  bool is_identity = type.lanes == a.lanes();
  for (int i = 0; i < type.lanes; ++i) {
    HR_ASSERT(pattern[i] >= 0 && pattern[i] < available);
    is_identity = is_identity && pattern[i] == i;
  }
  if (is_identity) return a;
  return add({.op = Op::Shuffle, .type = type, .args = {a.id, b.id}, .pattern = std::move(pattern)},
             true);
}

Expr Builder::reduce_lanes(Fn fn, Expr x) {
  HR_ASSERT(std::has_single_bit(static_cast<unsigned>(x.lanes())));
  for (int half = x.lanes() / 2; half >= 1; half /= 2) {
    std::vector<int> low(half);
    std::vector<int> high(half);
    std::iota(low.begin(), low.end(), 0);
    std::iota(high.begin(), high.end(), half);
    x = apply(fn, {shuffle(x, x, std::move(low)), shuffle(x, x, std::move(high))});
  }
  return x;
}

Expr Builder::load(int buffer, Expr index, int lanes, Expr mask) {
  check_address(index, lanes, mask);
  const KernelBuffer source = kernel_.buffers.at(buffer);
  Inst inst{.op = Op::Load, .type = {source.dtype, lanes}, .imm = buffer, .args = {index.id}};
  if (is_needed(mask)) inst.args.push_back(splat(mask, lanes).id);
  return add(std::move(inst), source.access == Access::Read);
}

void Builder::store(int buffer, Expr index, Expr value, Expr mask) {
  const KernelBuffer target = kernel_.buffers.at(buffer);
  HR_ASSERT(target.access != Access::Read && target.dtype == value.dtype());
  value = splat(value, std::max({value.lanes(), index.lanes(), mask.defined() ? mask.lanes() : 1}));
  check_address(index, value.lanes(), mask);
  Inst inst{.op = Op::Store, .type = value.type(), .imm = buffer, .args = {value.id, index.id}};
  if (is_needed(mask)) inst.args.push_back(splat(mask, value.lanes()).id);
  add(std::move(inst), false);
}

void Builder::prefetch(int buffer, Expr index) {
  check_address(index, 1, {});
  const Type type{kernel_.buffers.at(buffer).dtype, 1};
  add({.op = Op::Prefetch, .type = type, .imm = buffer, .args = {index.id}}, false);
}

Exprs Builder::loop(Expr begin, Expr end, Expr step, const Exprs& initial,
                    const std::function<Exprs(Expr, const Exprs&)>& body) {
  HR_ASSERT(begin.type() == kIndex && end.type() == kIndex && step.type() == kIndex);
  return add_block({.op = Op::Loop, .args = {begin.id, end.id, step.id}}, initial, body);
}

Exprs Builder::when(Expr condition, const Exprs& initial,
                    const std::function<Exprs(Expr, const Exprs&)>& body) {
  HR_ASSERT(condition.dtype() == DType::Bool && condition.lanes() == 1);
  return add_block({.op = Op::If, .args = {condition.id}}, initial, body);
}

void Builder::when(Expr condition, const std::function<void(Expr)>& body) {
  when(condition, {}, [&](Expr anchor, const Exprs&) {
    body(anchor);
    return Exprs{};
  });
}

Exprs Builder::add_block(Inst control, const Exprs& initial,
                         const std::function<Exprs(Expr, const Exprs&)>& body) {
  const auto block = static_cast<int>(kernel_.blocks.size());
  control.imm = block;
  kernel_.blocks.emplace_back();
  depth_of_block_.push_back(depth() + 1);
  open_.push_back(block);

  const Expr counter = add({.op = Op::Counter, .type = kIndex, .imm = block}, false);
  Exprs carried;
  for (Expr x : initial) {
    const int64_t number = std::ssize(carried);
    carried.push_back(
        add({.op = Op::Carried, .type = x.type(), .imm = number, .args = {counter.id}}, false));
    control.args.push_back(x.id);
  }
  const Exprs next = body(counter, carried);
  HR_ASSERT(next.size() == carried.size());
  for (size_t i = 0; i < next.size(); ++i) {
    const Expr x = splat(next[i], carried[i].lanes());
    HR_ASSERT(x.type() == carried[i].type() && in_scope(x));
    kernel_.blocks[block].yields.push_back(x.id);
  }
  open_.pop_back();

  // The block joins its parent only now, after all that was hoisted out of it.
  const Id id = add(std::move(control), false).id;
  Exprs results;
  for (Expr x : carried) {
    const int64_t number = std::ssize(results);
    results.push_back(
        add({.op = Op::LoopValue, .type = x.type(), .imm = number, .args = {id}}, false));
  }
  return results;
}

void Builder::loop(Expr begin, Expr end, Expr step, const std::function<void(Expr)>& body) {
  loop(begin, end, step, {}, [&](Expr counter, const Exprs&) {
    body(counter);
    return Exprs{};
  });
}

int Builder::depth() const { return static_cast<int>(open_.size()) - 1; }

int Builder::depth_of(Expr x) const { return depth_of_block_[block_of_[x.id]]; }

bool Builder::in_scope(Expr x) const {
  if (x.builder != this) return false;
  const int level = depth_of(x);
  return level <= depth() && open_[level] == block_of_[x.id];
}

void Builder::at_depth(int depth, const std::function<void()>& emit) {
  HR_ASSERT(depth >= 0 && depth <= this->depth());
  std::vector<int> all = open_;
  open_.resize(depth + 1);
  emit();
  open_ = std::move(all);
}

Kernel Builder::finish(std::string name, const Extent& tasks, double cycles_per_task) {
  HR_ASSERT(depth() == 0);
  Kernel kernel = prune(std::move(kernel_));
  kernel.name = std::move(name);
  kernel.tasks = tasks;
  kernel.cycles_per_task = cycles_per_task;
  return kernel;
}

Expr operator+(Expr a, Expr b) { return a.builder->apply(Fn::Add, {a, b}); }
Expr operator-(Expr a, Expr b) { return a.builder->apply(Fn::Sub, {a, b}); }
Expr operator*(Expr a, Expr b) { return a.builder->apply(Fn::Mul, {a, b}); }
Expr operator/(Expr a, Expr b) { return a.builder->apply(Fn::Div, {a, b}); }
Expr operator&(Expr a, Expr b) { return a.builder->apply(Fn::And, {a, b}); }
Expr operator|(Expr a, Expr b) { return a.builder->apply(Fn::Or, {a, b}); }
Expr operator^(Expr a, Expr b) { return a.builder->apply(Fn::Xor, {a, b}); }
Expr operator<(Expr a, Expr b) { return a.builder->apply(Fn::Lt, {a, b}); }
Expr operator<=(Expr a, Expr b) { return a.builder->apply(Fn::Le, {a, b}); }
Expr operator-(Expr x) { return x.builder->apply(Fn::Neg, {x}); }

}  // namespace headrace::tile
