// Reads the Python objects that TensorFlow 2 saves. The field numbers are named in schema.cpp.

#include <algorithm>

#include "formats/proto/messages.h"
#include "formats/proto/schema.h"

namespace headrace::formats {
namespace {

// Lists the tensors of nested structures in the order of tf.nest.flatten.
class Flattener {
 public:
  std::vector<StructureLeaf> flatten(const Reader& structure) {
    leaves_.clear();
    visit(structure);
    return std::move(leaves_);
  }

 private:
  // Every leaf repeats its path, so a small file could otherwise ask for any amount of memory.
  static constexpr size_t kMaxBytes = size_t{1} << 29;

  void visit(Reader in) {
    while (in.next()) {
      switch (in.field()) {
        case 33:
        case 35: visit_tensor_spec(in.message()); break;
        case 34: visit_composite(read_type_spec(in.message())); break;
        case 51:
        case 52: visit_list(in.message()); break;
        case 53: visit_fields(in.message(), 1, true); break;
        case 54: visit_fields(in.message(), 2, false); break;
        default: break;
      }
    }
  }

  StructureLeaf& add_leaf() {
    bytes_ += sizeof(StructureLeaf);
    for (const std::string& key : path_) bytes_ += sizeof(std::string) + key.size();
    if (bytes_ > kMaxBytes) damaged("its functions' arguments are too many or too deeply nested");
    return leaves_.emplace_back(StructureLeaf{.path = path_});
  }

  void visit_tensor_spec(Reader in) {
    StructureLeaf& leaf = add_leaf();
    while (in.next()) {
      if (in.field() == 1) leaf.name = in.string();
      if (in.field() == 2) leaf.shape = read_shape(in.message());
      if (in.field() == 3) leaf.type = {in.small_integer()};
    }
  }

  void visit_composite(const TypeSpec& spec) {
    for (int i = 0; i < spec.components; ++i) {
      bytes_ += spec.name.size();
      StructureLeaf& leaf = add_leaf();
      leaf.composite_type = spec.name;
      leaf.component = i;
    }
  }

  void visit_child(std::string key, const Reader& child) {
    path_.push_back(std::move(key));
    visit(child);
    path_.pop_back();
  }

  void visit_list(Reader in) {
    for (int64_t position = 0; in.next();) {
      if (in.field() == 1) visit_child(std::to_string(position++), in.message());
    }
  }

  void visit_fields(Reader in, int field, bool sorted) {
    std::vector<MapEntry> entries;
    while (in.next()) {
      if (in.field() == field) entries.push_back(read_entry(in.message()));
    }
    if (sorted) {
      std::sort(entries.begin(), entries.end(),
                [](const MapEntry& a, const MapEntry& b) { return a.key < b.key; });
    }
    for (const MapEntry& entry : entries) visit_child(entry.key, entry.value);
  }

  std::vector<std::string> path_;
  std::vector<StructureLeaf> leaves_;
  size_t bytes_ = 0;
};

ConcreteFunction read_concrete_function(Reader in, Flattener& flattener) {
  ConcreteFunction function;
  std::vector<int64_t> bound;
  while (in.next()) {
    if (in.field() == 2) in.append_integers(bound);
    if (in.field() == 3) {
      const Reader arguments = in.message();
      function.inputs = flattener.flatten(arguments);
      function.arguments = arguments.copy(arguments.rest());
    }
    if (in.field() == 4) function.outputs = flattener.flatten(in.message());
  }
  for (const int64_t id : bound) function.bound_inputs.push_back(static_cast<int>(id));
  return function;
}

std::pair<std::string, int> read_reference(Reader in) {
  std::pair<std::string, int> child;
  while (in.next()) {
    if (in.field() == 1) child.second = in.small_integer();
    if (in.field() == 2) child.first = in.string();
  }
  return child;
}

SavedObject::Slot read_slot(Reader in) {
  SavedObject::Slot slot;
  while (in.next()) {
    if (in.field() == 1) slot.original = in.small_integer();
    if (in.field() == 2) slot.name = in.string();
    if (in.field() == 3) slot.variable = in.small_integer();
  }
  return slot;
}

SavedObject::Saveable read_saveable(Reader in) {
  SavedObject::Saveable saveable;
  while (in.next()) {
    if (in.field() == 2) saveable.save = in.small_integer();
    if (in.field() == 3) saveable.restore = in.small_integer();
  }
  return saveable;
}

SavedObject::Kind kind_in_field(int field) {
  switch (field) {
    case 5: return SavedObject::Kind::Asset;
    case 6:
    case 8: return SavedObject::Kind::Function;
    case 7: return SavedObject::Kind::Variable;
    case 9: return SavedObject::Kind::Constant;
    case 10: return SavedObject::Kind::Resource;
    case 12: return SavedObject::Kind::Captured;
    default: return SavedObject::Kind::Other;
  }
}

void read_details(Reader in, SavedObject& object) {
  if (object.kind == SavedObject::Kind::Asset) object.asset = 0;
  while (in.next()) {
    switch (object.kind) {
      case SavedObject::Kind::Asset:
        if (in.field() == 1) object.asset = in.small_integer();
        break;
      case SavedObject::Kind::Function:
        if (in.field() == 1) object.traces.push_back(in.string());
        if (in.field() == (object.is_concrete ? 4 : 2)) object.parameters = in.copy(in.bytes());
        break;
      case SavedObject::Kind::Variable:
        if (in.field() == 1) object.type = {in.small_integer()};
        if (in.field() == 2) object.shape = read_shape(in.message());
        if (in.field() == 6) object.name = in.string();
        break;
      case SavedObject::Kind::Constant:
      case SavedObject::Kind::Captured:
        if (in.field() == 1) object.name = in.string();
        if (in.field() == 2) object.traces.push_back(in.string());
        break;
      default: break;
    }
  }
}

SavedObject read_object(Reader in) {
  SavedObject object;
  while (in.next()) {
    if (in.field() == 1) object.children.push_back(read_reference(in.message()));
    if (in.field() == 3) object.slots.push_back(read_slot(in.message()));
    if (in.field() == 11) {
      const MapEntry entry = read_entry(in.message());
      object.saveables[entry.key] = read_saveable(entry.value);
    }
    if (kind_in_field(in.field()) == SavedObject::Kind::Other) continue;
    object.is_concrete = in.field() == 8;
    object.kind = kind_in_field(in.field());
    read_details(in.message(), object);
  }
  return object;
}

}  // namespace

TypeSpec read_type_spec(Reader in) {
  TypeSpec spec;
  int number = 0;
  while (in.next()) {
    if (in.field() == 1) number = in.small_integer();
    if (in.field() == 3) spec.name = in.string();
    if (in.field() == 4) spec.components = in.small_integer();
  }
  for (const TypeSpecClass& known : spec_classes()) {
    if (spec.name.empty() && known.number == number) spec.name = known.python_name;
  }
  return spec;
}

ObjectGraph read_object_graph(Reader in) {
  ObjectGraph graph;
  Flattener flattener;
  while (in.next()) {
    if (in.field() == 1) graph.objects.push_back(read_object(in.message()));
    if (in.field() != 2) continue;
    const MapEntry entry = read_entry(in.message());
    graph.functions[entry.key] = read_concrete_function(entry.value, flattener);
  }
  return graph;
}

}  // namespace headrace::formats
