#pragma once

#include <functional>
#include <map>
#include <span>
#include <unordered_map>

#include "tile/kernel.h"

namespace headrace::tile {

class Builder;

/// A value of the kernel under construction.
struct Expr {
  Builder* builder = nullptr;
  Id id = -1;
  bool defined() const { return builder != nullptr; }
  Type type() const;
  DType dtype() const { return type().dtype; }
  int lanes() const { return type().lanes; }
};
using Exprs = std::vector<Expr>;

/// Builds a Kernel. A pure instruction, or a load from a Read buffer, goes to the outermost open
/// loop in which its operands exist, and is shared with an equal one. All others stay in order in
/// the innermost loop. A scalar operand beside a vector is splatted.
class Builder {
 public:
  Builder();
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  int add_buffer(DType dtype, Access access);
  int add_scratch(DType dtype, const Extent& elements);

  /// An int64 that is part of the kernel's structure.
  Expr index(int64_t value);
  Expr literal(DType dtype, double value);
  Expr literal_bits(DType dtype, uint64_t bits);
  /// An int64 that may differ between kernels of one structure. Each call makes a new setting,
  /// but for an open extent that has one already.
  Expr size(const Extent& value);
  Expr setting(DType dtype, uint64_t bits);
  Expr task_begin();
  Expr task_end();

  /// One instruction. Transcendental functions become a call to libm for each lane, so prefer
  /// `compute` of tile/math.h.
  Expr apply(Fn fn, Exprs operands);
  Expr cast(Expr x, DType dtype);
  /// Keeps the total number of bits, so the lanes change if the dtypes' sizes differ.
  Expr bitcast(Expr x, DType dtype);
  Expr fma(Expr a, Expr b, Expr c);
  Expr add_products(Feature instruction, Expr a, Expr b, Expr sums);
  Expr divide(Expr a, Expr b);
  Expr greater(Expr a, Expr b);
  Expr lesser(Expr a, Expr b);
  Expr select(Expr condition, Expr if_true, Expr if_false);

  /// `x` itself if it has that many lanes.
  Expr splat(Expr x, int lanes);
  Expr lane_numbers(DType dtype, int lanes);
  Expr shuffle(Expr a, Expr b, std::vector<int> pattern);
  /// Combines the lanes pairwise to a scalar. Their number is a power of two.
  Expr reduce_lanes(Fn fn, Expr x);

  Expr load(int buffer, Expr index, int lanes, Expr mask = {});
  void store(int buffer, Expr index, Expr value, Expr mask = {});
  void prefetch(int buffer, Expr index);

  /// for (i = begin; i < end; i += step) carried = body(i, carried). Gives the last carried values.
  Exprs loop(Expr begin, Expr end, Expr step, const Exprs& initial,
             const std::function<Exprs(Expr, const Exprs&)>& body);
  void loop(Expr begin, Expr end, Expr step, const std::function<void(Expr)>& body);
  /// Says how many trips the innermost open loop typically takes.
  void expect_trips(double trips) { kernel_.blocks[open_.back()].trips = trips; }
  /// if (condition) carried = body(anchor, carried). Pure instructions are hoisted out as from a
  /// loop, unless they depend on a carried value or on `anchor`, which is an int64 zero.
  Exprs when(Expr condition, const Exprs& initial,
             const std::function<Exprs(Expr, const Exprs&)>& body);
  void when(Expr condition, const std::function<void(Expr)>& body);

  /// The number of loops open now, and the number around the definition of `x`.
  int depth() const;
  int depth_of(Expr x) const;
  /// Whether the loop in which `x` was defined is still open, and not set aside by `at_depth`.
  bool in_scope(Expr x) const;
  /// Runs `emit` with only the outermost `depth` loops open, so that what it builds comes before
  /// the inner ones.
  void at_depth(int depth, const std::function<void()>& emit);

  const Inst& inst(Id id) const { return kernel_.insts[id]; }
  /// Drops the instructions that nothing uses.
  Kernel finish(std::string name, const Extent& tasks, double cycles_per_task);

 private:
  Expr add(Inst inst, bool movable);
  Exprs add_block(Inst control, const Exprs& initial,
                  const std::function<Exprs(Expr, const Exprs&)>& body);

  Kernel kernel_;
  std::vector<int> open_;      ///< The blocks that are open, outermost first.
  std::vector<int> block_of_;  ///< For each instruction.
  std::vector<int> depth_of_block_;
  std::unordered_multimap<uint64_t, Id> by_hash_;
  std::map<Extent, Expr, Extent::ByForm> open_sizes_;
};

Expr operator+(Expr a, Expr b);
Expr operator-(Expr a, Expr b);
Expr operator*(Expr a, Expr b);
Expr operator/(Expr a, Expr b);
Expr operator&(Expr a, Expr b);
Expr operator|(Expr a, Expr b);
Expr operator^(Expr a, Expr b);
Expr operator<(Expr a, Expr b);
Expr operator<=(Expr a, Expr b);
Expr operator-(Expr x);

}  // namespace headrace::tile
