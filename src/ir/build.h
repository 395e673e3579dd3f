#pragma once

// Builds IR. Each function checks its operands, throws InvalidArgument if they do not fit,
// simplifies what it can, and returns an existing node where there is an equal one. Checks compare
// extents, and so may record guards. Simplifications use Extent::is, and record none.

#include <optional>

#include "ir/graph.h"

namespace headrace::ir {

// Sources.

Value constant(Graph& graph, Tensor tensor);
Value constant(Graph& graph, ConstantPtr constant);
Value scalar(Graph& graph, DType dtype, double value);
/// Exact for every int64, unlike `scalar`.
Value integer(Graph& graph, DType dtype, const Extent& value);
/// A vector of integers.
Value integers(Graph& graph, DType dtype, const Extents& values);
/// Zeros of any dtype; for strings, empty ones.
Value zeros(Graph& graph, const Type& type);
/// `value` in the dtype and shape of `like`.
Value full_like(Value like, double value);
/// Each element's position along `axis`.
Value iota(Graph& graph, DType dtype, const Extents& shape, int axis = 0);
/// The Philox stream that starts at a 128-bit counter, in row-major order, as TensorFlow draws it.
Value random(Distribution distribution, const Type& type, Value key, Value counter_low,
             Value counter_high);
/// The number that fills `x`, if it is a real scalar constant or a broadcast of one.
std::optional<double> splat_of(Value x);

// Elementwise. Operands broadcast as in NumPy; dtypes must agree.

Value map(Fn fn, Values operands);
Value cast(Value x, DType dtype);
/// Between dtypes of one size.
Value bitcast(Value x, DType dtype);

/// A Value, or a number or an extent that takes the dtype of the Value beside it.
class Operand {
 public:
  Operand(Value value) : held_(value) {}            // NOLINT(google-explicit-constructor)
  Operand(const Extent& extent) : held_(extent) {}  // NOLINT(google-explicit-constructor)
  template <class T>
    requires std::is_arithmetic_v<T>
  Operand(T number) {  // NOLINT(google-explicit-constructor)
    held_ = static_cast<std::conditional_t<std::is_integral_v<T>, Extent, double>>(number);
  }
  /// This operand as a Value. One of the two must be a Value.
  Value beside(const Operand& other) const;

 private:
  std::variant<Value, Extent, double> held_;
};

Value binary(Fn fn, const Operand& a, const Operand& b);
Value select(Value condition, const Operand& if_true, const Operand& if_false);

inline Value operator-(Value x) { return map(Fn::Neg, {x}); }
inline Value operator!(Value x) { return map(Fn::Not, {x}); }
inline Value operator~(Value x) { return map(Fn::Not, {x}); }
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator^(const Operand& a, const Operand& b);
Value operator<<(const Operand& a, const Operand& b);
Value operator>>(const Operand& a, const Operand& b);
Value operator==(const Operand& a, const Operand& b);
Value operator!=(const Operand& a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);
inline Value operator&&(Value a, Value b) { return a & b; }
inline Value operator||(Value a, Value b) { return a | b; }

inline Value abs(Value x) { return map(Fn::Abs, {x}); }
inline Value floor(Value x) { return map(Fn::Floor, {x}); }
inline Value sqrt(Value x) { return map(Fn::Sqrt, {x}); }
inline Value exp(Value x) { return map(Fn::Exp, {x}); }
inline Value log(Value x) { return map(Fn::Log, {x}); }
inline Value tanh(Value x) { return map(Fn::Tanh, {x}); }
inline Value sigmoid(Value x) { return 1 / (1 + exp(-x)); }
inline Value rem(const Operand& a, const Operand& b) { return binary(Fn::Rem, a, b); }
inline Value pow(const Operand& a, const Operand& b) { return binary(Fn::Pow, a, b); }
inline Value minimum(const Operand& a, const Operand& b) { return binary(Fn::Min, a, b); }
inline Value maximum(const Operand& a, const Operand& b) { return binary(Fn::Max, a, b); }
inline Value clamp(Value x, const Operand& low, const Operand& high) {
  return minimum(maximum(x, low), high);
}

// Movement, for every dtype. It folds into the addressing of whichever kernel reads it.

/// One extent may be -1.
Value reshape(Value x, Extents shape);
Value expand_dims(Value x, int axis);
/// Drops an axis of extent 1.
Value squeeze(Value x, int axis);
/// Throws if the view reaches outside `x`.
Value view(Value x, Extents shape, ViewMap map);
/// Axis i of the result is axis permutation[i] of `x`.
Value transpose(Value x, const Shape& permutation);
Value move_axis(Value x, int from, int to);
Value broadcast_to(Value x, const Extents& shape);
/// `shape[a]` elements along each axis a, from start[a] in steps of step[a] (default 1).
Value slice(Value x, const Extents& start, const Extents& shape, const Shape& step = {});
Value slice_axis(Value x, int axis, const Extent& start, const Extent& count, int64_t step = 1);
Value reverse(Value x, const Shape& axes);
/// Sliding windows over the axes from `first_axis` on, one for each entry of `window`. Those axes
/// become the windows' positions, and the windows' own axes are appended to the shape.
Value windows(Value x, int first_axis, const Shape& window, const Shape& strides,
              const Shape& dilations);
Value concat(const Values& parts, int axis);
Value stack(const Values& parts, int axis);
/// Negative `low` and `high` crop. `interior` defaults to none.
Value pad(Value x, const Extents& low, const Extents& high, const Operand& fill,
          const Shape& interior = {});
/// `count` elements along `axis`, from an integer scalar that is clamped so that they fit.
Value dynamic_slice(Value x, int axis, Value start, const Extent& count);
/// `x` with `update`, which differs from it only along `axis`, written at a clamped start.
Value dynamic_update(Value x, Value update, int axis, Value start);
/// `x` with `axis` replaced by the axes of `indices`, which are clamped. Zeros if `axis` is empty.
Value gather(Value x, Value indices, int axis);
/// For each i in order, combines updates[i] into x[indices[i]] by Add, Sub, Mul, Div, Min, Max, And
/// or Or, or overwrites it (None). `indices` has rank 1; those out of range are dropped.
Value scatter(Value x, Value indices, Value updates, Fn combine);

// Contractions.

/// By Add, Mul, Min, Max, And or Or, over distinct axes. No axes reduces nothing.
Value reduce(Fn fn, Value x, const Shape& axes, bool keep_dims = false);
Value reduce_all(Fn fn, Value x);
/// What reducing nothing gives.
Tensor identity_of(Fn fn, DType dtype);
/// [batch, m, k] times [batch, k, n]. Operands of rank 2 are taken as one batch, and give rank 2.
Value dot(Value a, Value b);
/// [batch, spatial..., in] correlated with [window..., in / groups, out], giving
/// [batch, positions..., out].
Value conv(Value x, Value filter, ConvSpec spec);
/// The same two for operands of any real dtypes, which count as if they were cast to `sums`. They
/// stay narrow in memory. ir/nibbles.h has a product with weights of four bits.
Value dot(Value a, Value b, DType sums);
Value conv(Value x, Value filter, ConvSpec spec, DType sums);

// Effects and library code.

/// Calls `thrower` with `details` unless every element of `ok` is true.
void check(Value ok, const Values& details, Routine thrower);
void check(Value ok, std::string message, ErrorCode code = ErrorCode::InvalidArgument);
/// Library code. Unless it has an effect or finds sizes, it may be folded, shared or dropped.
Values call(Graph& graph, Call callee, const Values& inputs, bool effect = false);

// Control.

/// While `proceed` holds, replaces it and `state` by the results of `body`, whose parameters are
/// `state` and then `invariants`, and whose results are the next `proceed` and then the next state.
/// Gives the last state. `trips` is the number of iterations if that is known, and otherwise -1.
Values while_loop(Value proceed, const Values& state, const Values& invariants, GraphPtr body,
                  int64_t trips = -1);
/// A loop whose shapes change. Its body's types use the `carried` symbols, and so do its results.
/// If the body gives a state in its parameter's own type although that type changes, the state is a
/// store with room to spare: what it holds, at first its operand, stays at the start of each axis.
Values while_loop(Value proceed, const Values& state, const Values& invariants, GraphPtr body,
                  int64_t trips, std::vector<CarriedSize> carried);
/// The results of branches[index] on `operands`. An index out of range picks the last branch.
Values choose(Value index, const Values& operands, std::vector<GraphPtr> branches);
/// The same for branches that give different shapes. `results` has a symbol of `definition`
/// wherever they differ.
Values choose(Value index, const Values& operands, std::vector<GraphPtr> branches,
              std::vector<Type> results, int definition);
/// Runs `body` for each of `count` tiles, in any order and on any thread. Its parameters are the
/// tile's number (an int64 scalar) and then `operands`. Result r joins the tiles' results along
/// axes[r]; where that is -1, every tile gives the same result.
Values tiled(Graph& graph, const Extent& count, const Values& operands, GraphPtr body,
             const Shape& axes);

// Copying.

/// Builds `node` again in `graph` on new inputs. Not for Param.
Value rebuild(Graph& graph, const Node& node, const Values& inputs);
/// Copies what `callee`'s results and effects need into `graph`, and gives the results.
Values inline_graph(Graph& graph, const Graph& callee, const Values& arguments);

}  // namespace headrace::ir
