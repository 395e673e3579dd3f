#include "lower/graph/padded_unique.h"

#include <algorithm>
#include <array>
#include <unordered_map>

#include "lower/graph/functions.h"
#include "lower/site.h"

namespace headrace::lower {
namespace {

/// What padding does to a value.
enum class Role : uint8_t {
  None,
  Indices,  ///< The distinct values, and then negative ones.
  Places,   ///< Unique's second output, which is as it was.
  Count,    ///< The padded length, as a shape or as a scalar.
  Rows,     ///< A row for each of the indices.
};

bool is_rowwise(std::string_view op) {
  static constexpr auto kOps = std::to_array<std::string_view>(
      {"Identity", "Cast", "Neg", "Square", "Sqrt", "Rsqrt", "Abs", "Add", "AddV2", "Sub", "Mul",
       "RealDiv", "Maximum", "Minimum"});
  return std::ranges::count(kOps, op) > 0;
}

bool updates_rows(std::string_view op) {
  if (op.starts_with("Resource")) op.remove_prefix(std::string_view("Resource").size());
  return op.starts_with("SparseApply") ||
         (op.starts_with("Scatter") && !op.starts_with("ScatterNd"));
}

/// Follows one Unique's results through a block.
class Trace {
 public:
  Trace(const Block& block, size_t unique) : block_(&block), roles_(block.num_slots) {
    const std::vector<Slot>& outputs = block.nodes[unique].outputs;
    roles_[outputs[0]] = Role::Indices;
    roles_[outputs[1]] = Role::Places;
    for (size_t n = unique + 1; is_hidden_ && n < block.nodes.size(); ++n) visit(n);
    is_hidden_ = is_hidden_ &&
                 std::ranges::none_of(block.results, [&](Slot slot) { return is_padded(slot); });
  }

  /// Whether no result can tell the padding. A negative index must be an error without it, too.
  bool is_hidden() const { return is_hidden_ && !indexers_.empty(); }
  /// The nodes that index a variable with the padded indices, and the input that holds those.
  const std::vector<std::pair<size_t, int>>& indexers() const { return indexers_; }

 private:
  Role role(Slot slot) const { return slot == kNoSlot ? Role::None : roles_[slot]; }
  bool is_padded(Slot slot) const { return role(slot) != Role::None && role(slot) != Role::Places; }

  void visit(size_t n) {
    const OpNode& node = block_->nodes[n];
    if (std::ranges::none_of(node.inputs, [&](Slot slot) { return is_padded(slot); })) return;
    std::vector<Role> in;
    in.reserve(node.inputs.size());
    for (Slot slot : node.inputs) in.push_back(role(slot));
    const std::optional<Role> result =
        node.op == nullptr || node.op->family == kFallbackFamily ? std::nullopt : result_of(n, in);
    is_hidden_ = result.has_value();
    if (result && !node.outputs.empty() && node.outputs[0] != kNoSlot)
      roles_[node.outputs[0]] = *result;
  }

  // No value if the node could tell the padding.
  std::optional<Role> result_of(size_t n, const std::vector<Role>& in) {
    using enum Role;
    const formats::NodeDef& def = *block_->nodes[n].def;
    const std::string_view op = def.op;
    const auto are = [&](std::initializer_list<Role> roles) {
      return std::ranges::equal(in, roles);
    };
    const auto count = [&](Role role) { return std::ranges::count(in, role); };
    if (op == "Identity" && in.size() == 1) return in[0];
    if ((op == "Shape" || op == "Size") && are({Indices})) return Count;
    if (op == "StridedSlice" && are({Count, None, None, None})) return Count;
    if (op == "UnsortedSegmentSum" && are({None, Places, Count})) return Rows;
    if (op == "UnsortedSegmentSum" && are({Rows, Indices, None})) return None;
    if (is_rowwise(op) && count(Rows) + count(None) == std::ssize(in)) return Rows;

    const auto batch = def.attrs.find("batch_dims");
    const bool is_batched = batch != def.attrs.end() && batch->second.ints != Shape{0};
    const bool gathers = op == "ResourceGather" && !is_batched && are({None, Indices});
    const bool updates = updates_rows(op) && in[0] == None && count(Indices) == 1 &&
                         count(Rows) == 1 && count(None) == std::ssize(in) - 2;
    if (!gathers && !updates) return std::nullopt;
    indexers_.emplace_back(n, std::ranges::find(in, Indices) - in.begin());
    return gathers ? Rows : None;
  }

  const Block* block_;
  std::vector<Role> roles_;
  std::vector<std::pair<size_t, int>> indexers_;
  bool is_hidden_ = true;
};

void find_distinct(std::span<const Tensor> inputs, std::span<Tensor> outputs,
                   Workers& /*workers*/) {
  const std::span<int64_t> distinct = outputs[0].values<int64_t>();
  for (int64_t i = 0; i < std::ssize(distinct); ++i) distinct[i] = -1 - i;
  std::unordered_map<int64_t, int64_t> places(distinct.size());
  int64_t* place = outputs[1].data<int64_t>();
  for (int64_t index : inputs[0].values<int64_t>()) {
    if (index < 0) fail("index {} is negative", index);
    *place = places.try_emplace(index, places.size()).first->second;
    distinct[*place++] = index;
  }
}

Values padded_unique(const Op& op) {
  const Value x = op[0];
  require(x.rank() == 1 && is_signed(x.dtype()), "expected a vector of indices, got {}{}",
          x.dtype(), x.extents());
  const Type wide{DType::I64, x.extents()};
  const Values results =
      ir::call(op.graph(), {"unique", find_distinct, {wide, wide}}, {ir::cast(x, DType::I64)});
  return {ir::cast(results[0], x.dtype()),
          ir::cast(results[1], op.attr_dtype("out_idx", DType::I32))};
}

// The same op, whose check of its indices lets the negative ones through.
OpDef tolerating_padding(OpDef def, int input) {
  def.rule = [rule = def.rule, input](const Op& op) {
    check_indices(ir::maximum(op[input], 0), op.read_variable(0).dim(0));
    Lowering& lowering = op.site().lowering();
    const Lowering::Mark start = lowering.mark();
    try {
      Values results = rule(op);
      lowering.take_effects(start);
      return results;
    } catch (const Blocked&) {
      lowering.take_effects(start);
      throw;
    }
  };
  return def;
}

}  // namespace

void pad_uniques(Program& program, Block& block) {
  // Each trace reads the rest of the block.
  constexpr int kMaxTraces = 256;
  int traces = 0;
  for (size_t n = 0; n < block.nodes.size(); ++n) {
    OpNode& node = block.nodes[n];
    if (node.def->op != "Unique" || node.op != op_table().find("Unique") ||
        node.outputs.size() != 2 || std::ranges::count(node.outputs, kNoSlot) > 0 ||
        ++traces > kMaxTraces) {
      continue;
    }
    const Trace trace(block, n);
    if (!trace.is_hidden()) continue;
    node.op = &program.own_ops.emplace_back(OpDef{.rule = padded_unique});
    for (const auto& [user, input] : trace.indexers()) {
      const OpDef*& op = block.nodes[user].op;
      op = &program.own_ops.emplace_back(tolerating_padding(*op, input));
    }
  }
}

}  // namespace headrace::lower
