#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "base/constant.h"
#include "base/error.h"
#include "base/routine.h"
#include "base/sizes/extent.h"
#include "base/workers.h"
#include "ir/fn.h"

namespace headrace::ir {

using Id = int32_t;
class Graph;
using GraphPtr = std::shared_ptr<const Graph>;

/// An extent may be open. It is then at least 1 in every call, unless it `may_be_zero`. Types are
/// equal if their extents are the same polynomials, which records no guard.
struct Type {
  DType dtype = DType::F32;
  Extents shape;
  bool operator==(const Type& other) const { return dtype == other.dtype && shape.is(other.shape); }
};

/// The primitives. ir/build.h gives the meaning and the shape rule of each. Only Check and Extern
/// can fail: indices are clamped or dropped, and a separate Check reports them.
enum class Prim : uint8_t {
  Param,  ///< The graph's parameter at `position()`.
  Constant,
  Size,  ///< The open extent `size_value()`, as an int64 scalar.
  Iota,  ///< Rank 1.
  Map,   ///< `fn` of operands that all have the node's shape.
  Reshape,
  View,
  Concat,         ///< Along `axis()`.
  Pad,            ///< Inputs: x, a scalar to fill with.
  DynamicSlice,   ///< Along `axis()`. Inputs: x, an int64 scalar start.
  DynamicUpdate,  ///< Along `axis()`. Inputs: x, the update, an int64 scalar start.
  Gather,         ///< Along `axis()`. Inputs: x, indices.
  Scatter,        ///< Inputs: x, indices, updates. `fn` combines; None overwrites.
  Reduce,         ///< `fn` over the last `reduced_axes()` axes.
  Dot,
  Conv,
  Random,  ///< From `distribution()`. Inputs: key, counter low, counter high, all uint64 scalars.
  Check,
  Extern,
  While,
  Case,
  Tiled,
  Result,  ///< The result at `position()` of an Extern, While, Case or Tiled.
};
std::string_view name_of(Prim prim);

/// Whether the primitive holds nested graphs.
constexpr bool is_nested(Prim prim) {
  return prim == Prim::While || prim == Prim::Case || prim == Prim::Tiled;
}
/// Whether its values are read through Result nodes, so that it has no type of its own.
constexpr bool has_results(Prim prim) { return prim == Prim::Extern || is_nested(prim); }
/// Whether it computes one tensor by itself, and can neither fail nor have an effect.
constexpr bool is_tensor_op(Prim prim) {
  return !has_results(prim) && prim != Prim::Check && prim != Prim::Result;
}
/// Whether it has no inputs, or gives each element from one element of each input.
constexpr bool is_pointwise(Prim prim) {
  return prim == Prim::Param || prim == Prim::Constant || prim == Prim::Size ||
         prim == Prim::Iota || prim == Prim::Map || prim == Prim::Reshape || prim == Prim::View;
}

/// Element i of a View is the source's element c, where c[a] is start[a] plus the sum of
/// step[j] * i[j] over the view's axes j with axis[j] == a. A step of 0 broadcasts, and has axis
/// -1. Transposes, slices, reversals, broadcasts and sliding windows are all views.
struct ViewMap {
  Shape start;
  Shape axis;
  Shape step;
  bool operator==(const ViewMap&) const = default;
};

/// Cells added before, after and between the elements of each axis. None is negative.
struct Padding {
  Extents low;
  Extents high;
  Shape interior;
  bool operator==(const Padding& other) const {
    return low.is(other.low) && high.is(other.high) && interior == other.interior;
  }
};

/// One entry for each spatial axis.
struct ConvSpec {
  Shape strides;
  Shape dilations;
  Extents low;  ///< Zero padding.
  Extents high;
  int64_t groups = 1;
  bool operator==(const ConvSpec& other) const {
    return strides == other.strides && dilations == other.dilations && low.is(other.low) &&
           high.is(other.high) && groups == other.groups;
  }
};

enum class Distribution : uint8_t {
  Bits,     ///< uint32 takes one word a value; uint64 two, the first as its low half.
  Uniform,  ///< In [0, 1), for each float dtype.
  Normal,   ///< Box-Muller, for float32 and float64.
};

/// The library code behind an Extern, or the thrower behind a Check.
struct Call {
  Routine routine;
  std::vector<Type> results;
  /// If the routine finds sizes: their definition. Each stands alone as an extent of a result.
  int definition = -1;
  bool operator==(const Call&) const = default;
};

/// A size that a loop carries: `symbol` is `first` in the first trip, and each trip replaces it by
/// `next`. After the loop it has its last value.
struct CarriedSize {
  Extent symbol;
  Extent first;
  Extent next;
};

/// The nested graphs of a While, Case or Tiled.
struct Bodies {
  std::vector<GraphPtr> graphs;
  /// For a Tiled: how many tiles it has.
  Extent tiles = 0;
  /// The definition of a While's `carried` sizes, or of the sizes in a Case's `results`.
  int definition = -1;
  std::vector<CarriedSize> carried = {};
  /// For a Case whose branches give different shapes: the types that cover them all.
  std::vector<Type> results = {};
  // A node with a definition has an effect, and so is never compared.
  bool operator==(const Bodies& other) const {
    return graphs == other.graphs && tiles.is(other.tiles);
  }
};

/// The attribute of a Size.
struct SizeValue {
  Extent extent;
  bool operator==(const SizeValue& other) const { return extent.is(other.extent); }
};

/// The TensorFlow node that an IR node came from.
struct Origin {
  std::string node;
  std::string op;
};
using OriginPtr = std::shared_ptr<const Origin>;

struct Node {
  Prim prim = Prim::Constant;
  Fn fn = Fn::None;
  Type type;  ///< Unused by nodes that are read through Result, and by Check.
  std::vector<Id> inputs;
  /// The primitive's integer attributes. Read them through the functions below.
  Shape ints;
  std::variant<std::monostate, ConstantPtr, SizeValue, ViewMap, Padding, ConvSpec,
               std::shared_ptr<const Call>, Bodies>
      attr;
  /// Nodes with an effect run once each, in the order of their ids, even if nothing reads them. To
  /// find a size is an effect.
  bool effect = false;
  OriginPtr origin;

  // Graph::add sets these.

  /// Whether the node depends on no Param and no effect, so that the sizes of a call decide it.
  bool follows_from_sizes = false;
  /// Whether it depends on no open extent either, and so has one value. A versioned constant and
  /// its views count as known, though they cannot be read; what is computed from them does not.
  bool known = false;
  /// The last definition of a size that it needs, or that anything beneath it needs, or -1. It must
  /// run after that one, though no input may lead there, as for zeros of the length that was found.
  int definition = -1;
  /// The number of its elements.
  Extent count = 1;
  /// Its extents as numbers, if they are all fixed.
  Shape fixed_shape = {};

  int position() const { return static_cast<int>(ints.at(0)); }
  int axis() const { return static_cast<int>(ints.at(0)); }
  int reduced_axes() const { return static_cast<int>(ints.at(0)); }
  Distribution distribution() const { return static_cast<Distribution>(ints.at(0)); }
  /// For a While: how many of its operands are state, and its iterations, or -1 if not known.
  int states() const { return static_cast<int>(ints.at(0)); }
  int64_t trips() const { return ints.at(1); }
  /// For a Tiled: how many tiles it has, and the axis along which a result joins them, or -1.
  const Extent& tiles() const { return nested().tiles; }
  int joined_axis(size_t result) const { return static_cast<int>(ints.at(result)); }
  /// The definition of the sizes that it gives to the nodes after it, or -1.
  int own_definition() const;

  const ConstantPtr& constant() const { return std::get<ConstantPtr>(attr); }
  const ViewMap& view() const { return std::get<ViewMap>(attr); }
  const Padding& padding() const { return std::get<Padding>(attr); }
  const ConvSpec& conv() const { return std::get<ConvSpec>(attr); }
  const Call& call() const { return *std::get<std::shared_ptr<const Call>>(attr); }
  const Bodies& nested() const { return std::get<Bodies>(attr); }
  const std::vector<GraphPtr>& bodies() const { return nested().graphs; }
  /// For cost estimates: see Extent::typical.
  int64_t typical_size() const { return count.typical(); }
  const Extent& size_value() const { return std::get<SizeValue>(attr).extent; }
  /// These two fix the extents that they read: see Extent::fixed.
  const Shape& shape() const;
  int64_t size() const { return count.fixed(); }
};

/// A node of a graph under construction. References from `node()` and `shape()` stay valid while
/// the graph grows.
class Value {
 public:
  Value() = default;
  Value(Graph* graph, Id id) : graph_(graph), id_(id) {}

  bool defined() const { return graph_ != nullptr; }
  Graph& graph() const { return *graph_; }
  Id id() const { return id_; }
  const Node& node() const;
  Prim prim() const { return node().prim; }
  Value input(int i) const { return {graph_, node().inputs.at(i)}; }
  const Type& type() const { return node().type; }
  DType dtype() const { return type().dtype; }
  int rank() const { return static_cast<int>(extents().size()); }
  const Extents& extents() const { return type().shape; }
  /// Negative axes count from the end. Throws if there is no such axis.
  const Extent& extent(int64_t axis) const { return extents()[normalize_axis(axis, rank())]; }
  const Extent& count() const { return node().count; }
  /// The same three as numbers. They fix the extents that they read, which costs a plan for each
  /// value that those take.
  const Shape& shape() const { return node().shape(); }
  int64_t dim(int64_t axis) const { return extent(axis).fixed(); }
  int64_t size() const { return node().size(); }
  /// Whether this is the same node. (`==` builds a comparison.)
  bool is(Value other) const { return graph_ == other.graph_ && id_ == other.id_; }

 private:
  Graph* graph_ = nullptr;
  Id id_ = -1;
};
using Values = std::vector<Value>;

/// A result that replaces the parameter of the same type: a variable's new value, written in place.
struct Alias {
  int result;
  int param;
};

/// A pure function from parameters to results, plus an ordered list of effects. Inputs always
/// precede their users. Values point at their graph, so a graph never moves.
class Graph {
 public:
  Graph() = default;
  Graph(const Graph&) = delete;
  Graph& operator=(const Graph&) = delete;

  /// Appends a node as it is, or finds its equal. Use the functions of ir/build.h instead.
  Value add(Node node);
  Value add_param(Type type);
  void add_result(Value value);
  void add_alias(Alias alias) { aliases_.push_back(alias); }

  Id size() const { return static_cast<Id>(nodes_.size()); }
  const Node& operator[](Id id) const { return *nodes_[id]; }
  const std::vector<Id>& params() const { return params_; }
  const std::vector<Id>& results() const { return results_; }
  const std::vector<Alias>& aliases() const { return aliases_; }
  bool has_effects() const;
  /// Whether any node, here or in a nested graph, has used an open extent.
  bool has_open_extents() const { return has_open_extents_; }
  /// The first definition that a node makes, here or in a nested graph, if any does.
  std::optional<int> first_definition() const { return first_definition_; }

  /// New nodes get this origin.
  void set_origin(OriginPtr origin) { origin_ = std::move(origin); }
  const OriginPtr& origin() const { return origin_; }
  /// Forgets the nodes from `size` on, which no result may use.
  void truncate(Id size);
  /// Keeps later nodes from being shared with those from `first` on that need `definition` or a
  /// later one. A size that a loop carries means one thing in its body and another after it.
  void seal(Id first, int definition);

 private:
  /// Notes the extents that a new node uses beside its inputs'. Gives whether any is open.
  bool note_extents(Node& node);
  void unlist(Id id);

  std::vector<std::unique_ptr<Node>> nodes_;
  std::vector<Id> params_;
  std::vector<Id> results_;
  std::vector<Alias> aliases_;
  std::unordered_multimap<uint64_t, Id> by_hash_;
  OriginPtr origin_;
  bool has_open_extents_ = false;
  std::optional<int> first_definition_;
  int last_needed_definition_ = -1;
};

inline const Node& Value::node() const { return (*graph_)[id_]; }

/// The types that Result nodes can read from an Extern, While, Case or Tiled.
std::vector<Type> result_types(const Node& node);
/// The extents in a node's type and attributes, but not those in its nested graphs.
Extents extents_in(const Node& node);
/// The first definition that a While, Case or Tiled makes, by itself or in its graphs, if any.
std::optional<int> first_definition_in(const Node& node);
/// Fixes every extent that the graph uses, for a pass that needs numbers: see Extent::fixed.
void fix_extents(const Graph& graph);
/// Which nodes a result or an effect needs.
std::vector<bool> live_nodes(const Graph& graph);
/// Prefixes an error's message with the TensorFlow node that caused it.
Error located(const Error& error, const Origin* origin);

/// Throws an Internal error if the graph breaks a shape rule or an ordering rule.
void verify(const Graph& graph);
std::string to_text(const Graph& graph);

}  // namespace headrace::ir
