#pragma once

// A block runs as a chain of stages. Each is lowered for the sizes that it starts from, of which
// some may be open, and ends where only a run can tell what comes next.

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/sizes/symbols.h"
#include "lower/graph/program.h"
#include "lower/item.h"
#include "lower/resources.h"

namespace headrace::lower {

/// What a rule may ask that can end a stage.
enum class Question : uint8_t { Constant, IfKnown, Dynamic };

/// How far the lowering of a block has come: all that the next stage needs, but for tensors.
///
/// That stage is given one tensor for each of `carried`, and then a group of tensors of any types
/// for each of `awaited`. It says nothing of their shapes, so one progress serves all sizes.
struct BlockProgress {
  /// What the next stage knows of a tensor that it is given.
  enum class Use : uint8_t {
    Data,      ///< Its extents.
    Sizes,     ///< Its elements, as extents.
    Constant,  ///< Its elements.
  };
  /// A value that crosses as it is: a variable's, or else the carried tensor at `given`.
  struct Crossing {
    State* variable = nullptr;
    int given = -1;
  };
  /// Items whose leaves, in order, are those that `leaves` describes.
  struct Entry {
    enum class Place : uint8_t { Slot, Local, Answer };
    Place place = Place::Slot;
    /// The slot, or the node that asked.
    int index = 0;
    State* local = nullptr;
    Question question = Question::Constant;
    Items items;
  };

  const Block* block = nullptr;
  /// Whether the block is the body of a loop or a branch.
  bool is_nested = false;
  std::vector<bool> done;
  std::vector<Use> carried;
  std::vector<Crossing> crossings;
  /// Rebuilds the values that are known, and the broadcasts of fixed shape. Its parameters are the
  /// crossings that `graph_arguments` lists.
  ir::GraphPtr graph;
  std::vector<int> graph_arguments;
  /// For each leaf of `entries`: its crossing, or -1 for the graph's next result.
  std::vector<int> leaves;
  std::vector<Entry> entries;
  /// The nodes that wait for a request's results, or -1 for the arguments in `open_slots`.
  std::vector<int> awaited;
  std::vector<Slot> open_slots;

  /// For each number that `list_sizes` gives for the carried tensors: -1 if it was fixed in the
  /// last stage, and otherwise the position of the first number that was the same extent there.
  std::vector<int> leaders;
  /// Equal only if the same stages follow.
  std::string key;

  Use use_of(size_t given) const { return given < carried.size() ? carried[given] : Use::Data; }
};
using ProgressPtr = std::shared_ptr<const BlockProgress>;

/// Where a stage finds a tensor.
struct Source {
  enum class Kind : uint8_t { Given, Variable, Result, Constant };
  Kind kind = Kind::Given;
  /// Among the tensors that the stage was given, or among its graph's results.
  int index = 0;
  State* variable = nullptr;
  ConstantPtr constant;
};

/// Work that is done after a stage's graph has run. Its results are one group for the next stage.
struct Request {
  enum class Kind : uint8_t {
    Host,
    /// `blocks` are the condition and the body. They take all the inputs, and the body gives the
    /// next values of the last `num_changing`.
    Loop,
    /// The first input picks one of `blocks`, which takes the rest.
    Branch,
  };
  Kind kind = Kind::Host;
  HostFn host;
  std::vector<ProgressPtr> blocks;
  int num_changing = 0;
  std::vector<Source> inputs;
  ir::OriginPtr origin;
};

struct Stage {
  struct Assumption {
    State* variable;
    DType dtype;
    /// No value for a variable that has none.
    std::optional<Shape> shape;
  };
  struct Write {
    State* variable;
    Source value;
    /// Whether the graph writes it over the variable's buffer, through an Alias.
    bool in_place = false;
  };

  /// The stage is valid only while these hold.
  std::vector<Assumption> assumptions;
  /// Null if there is nothing to compute.
  ir::GraphPtr graph;
  std::vector<Source> arguments;
  std::vector<Write> writes;
  /// What the next stage carries over or, for the last stage, the block's results.
  std::vector<Source> outputs;
  std::vector<Request> requests;
  /// Null for the last stage.
  ProgressPtr next;
};

struct StageContext {
  const Program* program;
  Resources* resources;
  Workers* workers;
  VariableView* variables;
  /// Gives symbols to sizes that depend on data. Without it, each of those ends the stage.
  Symbols* symbols;
};

/// The start of a program. A feed is bound to its constant, or if that is null, is an argument.
ProgressPtr start_of(const Program& program, std::span<const ConstantPtr> feeds);

/// Lists the numbers for which a stage may have symbols: the extents of each tensor that is data,
/// and the elements of each that holds sizes.
void list_sizes(const BlockProgress& progress, std::span<const Tensor> given, Shape& sizes);

/// `sizes` has an extent for each number of `list_sizes`, and `group_sizes` an entry for each of
/// `progress.awaited`. Throws Narrowing if some symbols must be replaced.
Stage lower_stage(const BlockProgress& progress, std::span<const Tensor> given,
                  const Extents& sizes, std::span<const int> group_sizes,
                  const StageContext& context);

/// TensorFlow's reading of any tensor as a condition.
bool is_true(const Tensor& condition);

}  // namespace headrace::lower
