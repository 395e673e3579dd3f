// Lookup tables. Every access is an effect, so that it keeps its place after the table is filled.

#include <bit>

#include "base/file.h"
#include "kernels/arrays/lookup_table.h"
#include "lower/compose/library.h"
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

std::shared_ptr<LookupTable> table_of(const Op& op) {
  auto table = std::dynamic_pointer_cast<LookupTable>(op.resource_at(0));
  require(table != nullptr, "the handle does not name a lookup table");
  return table;
}

/// The shape of the values for keys of this shape.
Extents values_shape(const LookupTable& table, const Extents& keys) {
  const int rank = static_cast<int>(keys.size());
  const int leading = std::max(rank - static_cast<int>(table.layout().key_shape.size()), 0);
  if (subshape(keys, leading, rank) != table.layout().key_shape)
    return table.values_shape(keys.fixed());
  return joined(subshape(keys, 0, leading), Extents(table.layout().value_shape));
}

Values find(const Op& op) {
  const auto table = table_of(op);
  const Type type = {table->layout().value_type, values_shape(*table, op[1].extents())};
  return call_library(
      op, {op[1], op[2]}, {type},
      [table](Inputs in, Outputs out, Workers& workers) {
        table->find(in[0], in[1], out[0], workers);
      },
      true);
}

Values size(const Op& op) {
  return call_library(
      op, {}, {{DType::I64, {}}},
      [table = table_of(op)](Inputs, Outputs out, Workers&) {
        *out[0].data<int64_t>() = table->size();
      },
      true);
}

Values export_contents(const Op& op) {
  return op.between_stages(
      {}, [table = table_of(op)](Inputs, Workers& workers) { return table->contents(workers); },
      true);
}

// Changes the table, given the inputs after the handle.
void update(const Op& op, int inputs, std::function<void(LookupTable&, Inputs, Workers&)> change) {
  const auto run = [table = table_of(op), change = std::move(change)](
                       Inputs in, Outputs, Workers& workers) { change(*table, in, workers); };
  ir::call(op.graph(), {routine_of(op, run), {}}, op.inputs(1, 1 + inputs), /*effect=*/true);
}

void assign(const Op& op) {
  update(op, 2, [](LookupTable& table, Inputs in, Workers& workers) {
    table.assign(in[0], in[1], workers);
  });
}

void insert(const Op& op) {
  of_shape(op[2], values_shape(*table_of(op), op[1].extents()), "values");
  update(op, 2, [](LookupTable& table, Inputs in, Workers& workers) {
    table.insert(in[0], in[1], workers);
  });
}

void remove_keys(const Op& op) {
  update(op, 1,
         [](LookupTable& table, Inputs in, Workers& workers) { table.remove(in[0], workers); });
}

void load_from_file(const Op& op) {
  const kernels::VocabularyFormat format = {
      op.attr_int("key_index"), op.attr_int("value_index"), op.attr_int("vocab_size", -1),
      op.attr_string("delimiter", "\t"), op.attr_int("offset", 0)};
  require(format.first_number > -kMaxElements && format.first_number < kMaxElements,
          "offset {} is out of range", format.first_number);
  update(op, 1,
         [format, resources = &op.site().resources()](LookupTable& table, Inputs in,
                                                      Workers& workers) {
           // Several nodes may share a table, and each then loads it.
           if (!table.layout().is_mutable && table.is_initialized()) return;
           const std::string path =
               resources->readable_path(kernels::single_string(in[0], "filename"));
           load_vocabulary(table, read_file(path), format, workers);
         });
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
