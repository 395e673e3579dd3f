#include "lower/graph/lent_tables.h"

#include <algorithm>

#include "formats/models/graph_def.h"

namespace headrace::lower {
namespace {

using formats::NodeDef;
using kernels::LookupTable;
using kernels::Tensors;

std::shared_ptr<LookupTable> table_in(const Tensor& input) {
  if (input.dtype() != DType::Resource || input.size() != 1) return nullptr;
  return std::dynamic_pointer_cast<LookupTable>(objects_of(input)[0]);
}

/// A node of a table op, with the two attributes in which that op takes the table's types.
NodeDef table_node(std::string op, const char* keys, const char* values,
                   const LookupTable::Layout& layout) {
  NodeDef node{.name = "lent_table", .op = std::move(op)};
  node.attrs[keys].types = {formats::DataType::of(layout.key_type)};
  node.attrs[values].types = {formats::DataType::of(layout.value_type)};
  return node;
}

/// An anonymous table is freed with the last tensor that holds its handle.
NodeDef creator_of(const LookupTable::Layout& layout) {
  NodeDef node = table_node("AnonymousHashTable", "key_dtype", "value_dtype", layout);
  if (layout.empty_key.defined()) {
    node.op = "AnonymousMutableDenseHashTable";
    node.attrs["initial_num_buckets"].ints = {layout.least_buckets};
    node.attrs["max_load_factor"].floats = {static_cast<float>(layout.most_load)};
  } else if (layout.is_mutable) {
    node.op = layout.value_shape.empty() ? "AnonymousMutableHashTable"
                                         : "AnonymousMutableHashTableOfTensors";
  }
  if (!layout.value_shape.empty()) node.attrs["value_shape"].shapes = {layout.value_shape};
  return node;
}

bool may_hold_a_handle(const Tensor& result) {
  return result.dtype() == DType::Resource || result.dtype() == DType::Variant;
}

}  // namespace

Tensor TableLender::copy_of(const LookupTable& table, Workers& workers) const {
  const LookupTable::Layout& layout = table.layout();
  Tensors markers;
  if (layout.empty_key.defined()) {
    require(layout.deleted_key.defined(),
            "TensorFlow cannot be lent a table without a deleted_key");
    markers = {layout.empty_key, layout.deleted_key};
  }
  Tensor copy = run_(formats::serialize(creator_of(layout)), "", markers).at(0);
  if (table.is_initialized()) {
    const Tensors contents = table.contents(workers);
    run_(formats::serialize(table_node("LookupTableImportV2", "Tin", "Tout", layout)), "",
         Tensors{copy, contents[0], contents[1]});
  }
  return copy;
}

// The fallback is the caller's code, so no lock is held while it runs or while a handle is freed.
Tensor TableLender::lasting_copy_of(const Table& table, Workers& workers) {
  {
    const std::lock_guard lock(mutex_);
    if (const auto found = lasting_copies_.find(table); found != lasting_copies_.end())
      return found->second;
  }
  const Tensor copy = copy_of(*table, workers);
  const std::lock_guard lock(mutex_);
  return lasting_copies_.try_emplace(table, copy).first->second;
}

Tensors TableLender::contents_of(const Tensor& copy, const LookupTable& table) const {
  if (!table.layout().is_mutable) {
    const NodeDef size{.name = "lent_table", .op = "LookupTableSizeV2"};
    if (to_ints(run_(formats::serialize(size), "", {&copy, 1}).at(0)) == Shape{0}) return {};
  }
  const NodeDef node = table_node("LookupTableExportV2", "Tkeys", "Tvalues", table.layout());
  return run_(formats::serialize(node), "", {&copy, 1});
}

Tensors TableLender::run(const std::string& node, const std::string& library,
                         std::span<const Tensor> inputs, Workers& workers) {
  if (std::ranges::none_of(inputs, [](const Tensor& input) { return table_in(input) != nullptr; }))
    return run_(node, library, inputs);

  struct Loan {
    Tensor copy;
    Tensors contents;
  };
  std::map<Table, Loan> changeable;
  Tensors given(inputs.begin(), inputs.end());
  for (Tensor& input : given) {
    const Table table = table_in(input);
    if (table == nullptr) continue;
    if (!table->layout().is_mutable && table->is_initialized()) {
      input = lasting_copy_of(table, workers);
      continue;
    }
    Loan& loan = changeable[table];
    if (!loan.copy.defined()) {
      loan.copy = copy_of(*table, workers);
      loan.contents = contents_of(loan.copy, *table);
    }
    input = loan.copy;
  }
  Tensors results = run_(node, library, given);
  if (!changeable.empty() && std::ranges::any_of(results, may_hold_a_handle)) {
    // A dataset, for one, would go on reading the copy after the table had changed.
    fail(ErrorCode::Unimplemented,
         "headrace lacks this op, and cannot let TensorFlow keep a table that may still change");
  }
  for (const auto& [table, loan] : changeable) {
    const Tensors now = contents_of(loan.copy, *table);
    if (!std::ranges::equal(now, loan.contents, identical))
      table->assign(now.at(0), now.at(1), workers);
  }
  return results;
}

}  // namespace headrace::lower
