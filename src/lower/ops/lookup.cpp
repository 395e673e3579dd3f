// Lookup tables. Every access is an effect, so that it keeps its place after the table is filled.

#include <bit>

#include "base/file.h"
#include "lower/compose/library.h"
#include "lower/compose/tables.h"
#include "lower/graph/functions.h"
#include "lower/site.h"

namespace headrace::lower {
namespace {

using kernels::LookupTable;

enum class Kind : uint8_t { Fixed, Mutable, Dense };

// Whether other nodes may reach the table by a name.
bool is_shared(const Op& op) {
  return !string_attr(op.node().attrs, "shared_name").empty() ||
         op.attr_bool("use_node_name_sharing", false);
}

Value create_table(const Op& op, Kind kind) {
  LookupTable::Layout layout;
  layout.key_type = op.attr_dtype("key_dtype");
  layout.value_type = op.attr_dtype("value_dtype");
  layout.value_shape = op.attr_shape("value_shape").value_or(Shape());
  layout.is_mutable = kind != Kind::Fixed;
  if (kind == Kind::Dense) {
    layout.empty_key = op.constant(op[0]).clone();
    if (op.num_inputs() > 1) layout.deleted_key = op.constant(op[1]).clone();
    layout.key_shape = op[0].shape();
    layout.least_buckets = op.attr_int("initial_num_buckets", 1 << 17);
    layout.most_load = op.attr_float("max_load_factor", 0.8F);
    require(layout.least_buckets >= 4 && std::has_single_bit<uint64_t>(layout.least_buckets),
            "initial_num_buckets must be a power of 2 from 4, but is {}", layout.least_buckets);
    require(layout.most_load > 0 && layout.most_load < 1, "max_load_factor must be in (0, 1)");
  }
  const auto create = [layout] { return std::make_shared<LookupTable>(layout); };
  if (is_shared(op)) return op.resource(create);
  // Nodes of different functions may have one name, so the node's address tells them apart.
  const std::string key =
      fmt::format("{}@{}", op.site().node().origin->node, static_cast<const void*>(&op.node()));
  return ir::constant(op.graph(), op.site().resources().object(key, create));
}

/// The shape of the values for keys of this shape.
Extents values_shape(const LookupTable& table, const Extents& keys) {
  const int rank = static_cast<int>(keys.size());
  const int leading = std::max(rank - static_cast<int>(table.layout().key_shape.size()), 0);
  if (subshape(keys, leading, rank) != table.layout().key_shape)
    return table.values_shape(keys.fixed());
  return joined(subshape(keys, 0, leading), Extents(table.layout().value_shape));
}

// Calls `function(inputs, outputs, workers, table, attributes...)`.
template <class Function, class... Attributes>
Values access(const Op& op, const Values& inputs, std::vector<Type> results, Function function,
              Attributes... attributes) {
  return ir::call(
      op.graph(),
      {routine_of(op, function, table_at(op, 0), std::move(attributes)...), std::move(results)},
      inputs, /*effect=*/true);
}

Values find(const Op& op) {
  const Table searched = table_at(op, 0);
  const Type type = {searched->layout().value_type, values_shape(*searched, op[1].extents())};
  return access(op, {op[1], op[2]}, {type},
                [](Inputs in, Outputs out, Workers& workers, const Table& table) {
                  table->find(in[0], in[1], out[0], workers);
                });
}

Values size(const Op& op) {
  return access(op, {}, {{DType::I64, {}}}, [](Inputs, Outputs out, Workers&, const Table& table) {
    *out[0].data<int64_t>() = table->size();
  });
}

Values export_contents(const Op& op) {
  const Table exported = table_at(op, 0);
  const LookupTable::Layout& layout = exported->layout();
  const auto rows_of = [&](DType dtype, const Shape& shape) {
    // The buckets of a dense table are matrices.
    return FoundType(dtype, {Found{0}},
                     layout.empty_key.defined() ? Shape{element_count(shape)} : shape);
  };
  const auto run = [](Inputs, Workers& workers, const Table& table) {
    return table->contents(workers);
  };
  return op.dynamic(
      {},
      {rows_of(layout.key_type, layout.key_shape), rows_of(layout.value_type, layout.value_shape)},
      routine_of(op, run, exported), /*effect=*/true);
}

void assign(const Op& op) {
  access(op, op.inputs(1, 3), {}, [](Inputs in, Outputs, Workers& workers, const Table& table) {
    table->assign(in[0], in[1], workers);
  });
}

void insert(const Op& op) {
  of_shape(op[2], values_shape(*table_at(op, 0), op[1].extents()), "values");
  access(op, op.inputs(1, 3), {}, [](Inputs in, Outputs, Workers& workers, const Table& table) {
    table->insert(in[0], in[1], workers);
  });
}

void remove_keys(const Op& op) {
  access(op, {op[1]}, {}, [](Inputs in, Outputs, Workers& workers, const Table& table) {
    table->remove(in[0], workers);
  });
}

void load_from_file(const Op& op) {
  const kernels::VocabularyFormat format = {
      op.attr_int("key_index"), op.attr_int("value_index"), op.attr_int("vocab_size", -1),
      op.attr_string("delimiter", "\t"), op.attr_int("offset", 0)};
  require(format.first_number > -kMaxElements && format.first_number < kMaxElements,
          "offset {} is out of range", format.first_number);
  const auto run = [](Inputs in, Outputs, Workers& workers, const Table& table,
                      const kernels::VocabularyFormat& columns, Resources* resources) {
    // Several nodes may share a table, and each then loads it.
    if (!table->layout().is_mutable && table->is_initialized()) return;
    const std::string path = resources->readable_path(kernels::single_string(in[0], "filename"));
    load_vocabulary(*table, read_file(path), columns, workers);
  };
  access(op, {op[1]}, {}, run, format, &op.site().resources());
}

}  // namespace

void add_lookup(OpTable& table) {
  const auto creator = [](Kind kind) {
    return [kind](const Op& op) { return create_table(op, kind); };
  };
  table.add("AnonymousHashTable", creator(Kind::Fixed));
  for (const std::string version : {"", "V2"}) {
    table.add("HashTable" + version, creator(Kind::Fixed));
    table.add("MutableHashTable" + version, creator(Kind::Mutable));
    table.add("MutableHashTableOfTensors" + version, creator(Kind::Mutable));
    table.add("MutableDenseHashTable" + version, creator(Kind::Dense));
    table.add("InitializeTable" + version, assign).stateful();
    table.add("InitializeTableFromTextFile" + version, load_from_file).stateful();
    table.add("LookupTableExport" + version, export_contents)
        .stateful()
        .outputs({{"keys"}, {"values"}});
    table.add("LookupTableFind" + version, find).stateful();
    table.add("LookupTableImport" + version, assign).stateful();
    table.add("LookupTableInsert" + version, insert).stateful();
    table.add("LookupTableSize" + version, size).stateful();
  }
  table.add("LookupTableRemoveV2", remove_keys).stateful();
}

}  // namespace headrace::lower
