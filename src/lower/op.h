#pragma once

// What the rule of a TensorFlow op sees. Rules live in lower/ops/, a file for each family.

#include <array>
#include <optional>

#include "base/elements.h"
#include "base/object.h"
#include "formats/models/graph_def.h"
#include "ir/build.h"

namespace headrace::lower {

using ir::Fn;
using ir::Type;
using ir::Value;
using ir::Values;

/// Code that runs between two stages, since only it knows the ranks of its results.
using HostFn = std::function<std::vector<Tensor>(std::span<const Tensor> inputs, Workers&)>;

/// Stands for a size that a routine finds. Extents with the same `number` are equal.
struct Found {
  int number = 0;
  int64_t least = 0;
};

/// The type of a result whose shape depends on data, such as `{DType::I64, {Found{0}, 2}}`.
struct FoundType {
  struct Axis {
    Axis(Found size) : found(size) {}                    // NOLINT(google-explicit-constructor)
    Axis(Extent size) : extent(std::move(size)) {}       // NOLINT(google-explicit-constructor)
    Axis(std::integral auto number) : extent(number) {}  // NOLINT(google-explicit-constructor)
    std::optional<Found> found;
    Extent extent;
  };
  FoundType(const Type& type) : FoundType(type.dtype, {}, type.shape) {}  // NOLINT
  /// The shape is `leading` and then `rest`.
  FoundType(DType type, std::vector<Axis> leading, const Extents& rest = {})
      : dtype(type), shape(std::move(leading)) {
    shape.insert(shape.end(), rest.begin(), rest.end());
  }

  DType dtype;
  std::vector<Axis> shape;
};

/// The lowering's state for one node: see lower/site.h.
class Site;

/// One TensorFlow node, whose inputs have known ranks, and extents that may be open. An error
/// thrown by a rule is reported with the node's name and op.
///
/// A rule may end the stage by asking for a value, or by comparing extents that depend on data. It
/// is then abandoned by an exception, and run again from its start when the answer is there, so it
/// must ask the same questions each time.
class Op {
 public:
  explicit Op(Site& site) : site_(&site) {}

  Site& site() const { return *site_; }
  const formats::NodeDef& node() const;
  ir::Graph& graph() const;
  /// The version of the GraphDef's producer.
  int producer() const;

  int num_inputs() const;
  /// Throws if there is no such input. A reference variable gives its current value.
  Value operator[](int i) const;
  /// Inputs [begin, end); a negative `end` counts from past the last, so -1 takes all the rest.
  Values inputs(int begin = 0, int end = -1) const;
  /// Whether anything reads output i, for rules whose other outputs are costly.
  bool is_used(int output) const;

  /// The attribute, or null. Files omit attributes that have their default value, so pass the
  /// default to the getters; without one, a missing attribute is an error.
  const formats::AttrValue* find_attr(std::string_view name) const;
  int64_t attr_int(std::string_view name, std::optional<int64_t> otherwise = {}) const;
  float attr_float(std::string_view name, std::optional<float> otherwise = {}) const;
  bool attr_bool(std::string_view name, std::optional<bool> otherwise = {}) const;
  std::string attr_string(std::string_view name, const char* otherwise = nullptr) const;
  DType attr_dtype(std::string_view name, std::optional<DType> otherwise = {}) const;
  /// Unknown rank if absent.
  formats::PartialShape attr_shape(std::string_view name) const;
  Shape attr_ints(std::string_view name, Shape otherwise = {}) const;
  /// Empty if absent.
  std::vector<DType> attr_dtypes(std::string_view name) const;

  /// The elements of `value`. If they are known only at run time, the stage ends and the next one
  /// is specialised on them: use it for axes and sizes, never for what may only flow through
  /// arithmetic.
  Tensor constant(Value value) const;
  /// `constant` of an integer input.
  Shape ints(int input) const;
  /// `constant` of an integer input with one element.
  int64_t integer(int input) const;
  /// The same three for sizes, which stay open if they vary. Prefer them wherever a rule can
  /// compute with extents.
  Extents extents(Value value) const;
  Extents extents(int input) const;
  Extent extent(int input) const;
  /// `extents` of a value whose elements must not be negative, such as the shape of a fill. Those
  /// that the graph computes are found while the plan runs, and end no stage.
  Extents counts(Value value, std::string_view what) const;
  /// The elements of `value` if they are known now. Never ends the stage.
  std::optional<Tensor> if_known(Value value) const;

  /// Calls a routine that allocates its results, since their shapes depend on its inputs' elements.
  /// Read the sizes that it found from the extents of what this gives. Without `effect` it runs now
  /// if the inputs are known. Prefer ir::call when the shapes are known.
  Values dynamic(const Values& inputs, const std::vector<FoundType>& results, Routine routine,
                 bool effect = false) const;
  /// The same where even the ranks or the dtypes depend on data. It ends the stage.
  Values between_stages(const Values& inputs, HostFn fn, bool effect = false) const;

  /// The current value of the variable that an input (a handle or a reference) names.
  Value read_variable(int input) const;
  void write_variable(int input, Value value) const;
  /// A variable private to this node instance, such as a random counter, created by `initial` on
  /// first use and kept from call to call.
  Value read_state(const std::function<Tensor()>& initial) const;
  void write_state(Value value) const;

  /// A handle to the model's resource that this node's container and shared_name (or else its name)
  /// identify, created by `create` on first use.
  Value resource(const std::function<ObjectPtr()>& create) const;
  /// The resource that an input names.
  ObjectPtr resource_at(int input) const;

 private:
  Site* site_;
};

/// Raises InvalidArgument at run time if an index is outside [0, limit).
void check_indices(Value indices, const Extent& limit, std::string_view what = "indices");

/// A named output of an op. `count_attr` names the integer or list attribute that gives the length
/// of a list output.
struct OutputDef {
  std::string name;
  std::string count_attr = {};
};

struct OpDef {
  std::function<Values(const Op&)> rule;
  std::string family;
  /// Needed when an op has several named outputs, since functions refer to them by name.
  std::vector<OutputDef> output_defs;
  /// Whether the op reads or changes state, and so keeps its order among other such ops.
  bool is_stateful = false;
  /// Inputs that name a variable which the op writes.
  std::vector<int> written_inputs;

  OpDef& outputs(std::vector<OutputDef> defs);
  OpDef& stateful();
  /// Implies `stateful`.
  OpDef& writes(std::vector<int> inputs);
};

/// Each file lower/ops/NAME.cpp defines `void add_NAME(OpTable&)` in this namespace, and the build
/// lists them.
class OpTable {
 public:
  /// `rule` takes a `const Op&` and returns a Value, Values or nothing.
  template <class Rule>
  OpDef& add(std::string_view name, Rule rule) {
    using Result = decltype(rule(std::declval<const Op&>()));
    if constexpr (std::is_same_v<Result, Value>) {
      return add_single(name, std::move(rule));
    } else if constexpr (std::is_void_v<Result>) {
      return add_void(name, std::move(rule));
    } else {
      return add_multiple(name, std::move(rule));
    }
  }
  const OpDef* find(std::string_view name) const;
  const std::map<std::string, OpDef, std::less<>>& all() const { return ops_; }
  /// Ops added from now on belong to `family`.
  void begin_family(std::string family) { family_ = std::move(family); }

 private:
  OpDef& add_single(std::string_view name, std::function<Value(const Op&)> rule);
  OpDef& add_void(std::string_view name, std::function<void(const Op&)> rule);
  OpDef& add_multiple(std::string_view name, std::function<Values(const Op&)> rule);

  std::map<std::string, OpDef, std::less<>> ops_;
  std::string family_;
};

/// Every op that headrace runs.
const OpTable& op_table();

}  // namespace headrace::lower
