#include "engine/load/saved_functions.h"

#include <algorithm>
#include <cctype>
#include <deque>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "engine/load/attrs.h"
#include "engine/load/trace_choice.h"
#include "formats/tensors/numbers.h"

namespace headrace::engine {
namespace {

using formats::SavedObject;
using formats::StructureLeaf;
using formats::TensorInfo;
using Names = std::vector<std::string>;
using Infos = std::map<std::string, TensorInfo>;

constexpr size_t kMaxListedFunctions = 64;
constexpr size_t kMaxListedTraces = 64;

// The function at the end of a path of attributes. An object stands for its `__call__`.
const SavedObject* find_function(const ObjectNodes& nodes, std::string_view path) {
  if (nodes.meta().object_graph.objects.empty() || path.empty()) return nullptr;
  const SavedObject* object = &nodes.object(0);
  // A dict's key may itself hold a dot, so the longest name that fits is taken.
  const auto descend = [&](std::string_view& rest) {
    const std::pair<std::string, int>* best = nullptr;
    for (const auto& child : object->children) {
      const std::string& name = child.first;
      const bool fits = rest == name || (rest.starts_with(name) && rest[name.size()] == '.');
      if (fits && (best == nullptr || name.size() > best->first.size())) best = &child;
    }
    if (best == nullptr) return false;
    rest.remove_prefix(std::min(rest.size(), best->first.size() + 1));
    object = &nodes.object(best->second);
    return true;
  };
  while (!path.empty()) {
    if (!descend(path)) return nullptr;
  }
  if (std::string_view call = "__call__"; object->kind != SavedObject::Kind::Function)
    descend(call);
  return object->kind == SavedObject::Kind::Function ? object : nullptr;
}

std::vector<Trace> traces_of(const ObjectNodes& nodes, const SavedObject& function) {
  std::vector<Trace> traces;
  for (const std::string& name : function.traces) {
    const formats::ConcreteFunction& described = nodes.trace(name);
    traces.push_back({name, &described, formats::read_arguments(function, described)});
  }
  return traces;
}

// A concrete function is called with its tensors alone, whatever else it was traced with.
std::vector<size_t> defaults_of(const SavedObject& function, std::span<const Trace> traces) {
  return function.is_concrete && traces.size() == 1 ? std::vector<size_t>{0}
                                                    : default_traces(traces);
}

// A key for each tensor. The parts of a sparse or ragged one share theirs.
template <class Name>
Names keys_of(const std::vector<StructureLeaf>& leaves, const Name& name_of) {
  Names keys;
  std::set<std::string> taken;
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (leaves[i].component > 0) {
      keys.push_back(keys.back());
      continue;
    }
    std::string key = name_of(i, taken);
    while (!taken.insert(key).second) key += '_';
    keys.push_back(std::move(key));
  }
  return keys;
}

Names input_keys(const Trace& trace, const formats::FunctionDef& function) {
  const std::vector<StructureLeaf>& leaves = trace.described->inputs;
  return keys_of(leaves, [&](size_t i, const std::set<std::string>& taken) {
    const formats::Argument* argument = argument_of(trace, leaves[i]);
    std::string name = leaves[i].name;
    if (name.empty() && argument != nullptr && !argument->name.empty() &&
        leaves[i].component == 0) {
      name = argument->name;
      for (size_t k = argument->path.size(); k < leaves[i].path.size(); ++k)
        name += "_" + leaves[i].path[k];
    }
    return name.empty() || taken.contains(name) ? function.inputs[i].name : name;
  });
}

Names output_keys(const std::vector<StructureLeaf>& leaves) {
  return keys_of(leaves, [&](size_t i, const std::set<std::string>& taken) {
    const Names& path = leaves[i].path;
    const bool has_key = path.size() == 1 && !path[0].empty() &&
                         std::isdigit(static_cast<unsigned char>(path[0][0])) == 0;
    return has_key ? path[0] : fmt::format("output_{}", taken.size());
  });
}

void add_tensor(Infos& infos, const std::string& key, const StructureLeaf& leaf,
                TensorInfo tensor) {
  TensorInfo& info = infos[key];
  if (leaf.component < 0) {
    info = std::move(tensor);
    return;
  }
  info.encoding = TensorInfo::Encoding::Composite;
  info.composite_type = leaf.composite_type;
  info.components.push_back(std::move(tensor));
}

// The objects do not give the shapes of a composite tensor's parts, but the function does.
formats::PartialShape input_shape(const formats::FunctionDef& function, const StructureLeaf& leaf,
                                  size_t i) {
  const auto shapes = function.attrs.find("_input_shapes");
  const bool is_listed = shapes != function.attrs.end() && i < shapes->second.shapes.size();
  return leaf.component >= 0 && is_listed ? shapes->second.shapes[i] : leaf.shape;
}

// The inputs take their keys from `named`, whose tensors are in the same places.
formats::SignatureDef add_trace(ObjectNodes& nodes, const Trace& trace, const Trace& named) {
  for (const Trace* each : {&trace, &named}) {
    if (each->described->inputs.size() > nodes.function(each->name).inputs.size()) {
      fail(ErrorCode::DataLoss, "the function {} takes fewer tensors than the model describes",
           in_quotes(each->name));
    }
  }
  const formats::FunctionDef& function = nodes.function(trace.name);
  formats::SignatureDef signature;
  Names placeholders;
  Names keys = input_keys(named, nodes.function(named.name));
  for (size_t i = 0; i < keys.size(); ++i) {
    const StructureLeaf& leaf = trace.described->inputs[i];
    TensorInfo info{.type = function.inputs[i].type, .shape = input_shape(function, leaf, i)};
    info.name = nodes.add_node(
        {.op = "Placeholder",
         .attrs = {{"dtype", type_attr(info.type)}, {"shape", shape_attr(info.shape)}}});
    placeholders.push_back(info.name);
    add_tensor(signature.inputs, keys[i], leaf, std::move(info));
    if (const Tensor value = default_of(trace, leaf); value.defined()) {
      signature.defaults[keys[i]] = tensor_attr(value).tensors[0];
    }
  }
  const std::string call = nodes.add_call(trace.name, placeholders);
  std::vector<StructureLeaf> results = trace.described->outputs;
  if (results.size() != function.outputs.size()) results.assign(function.outputs.size(), {});
  keys = output_keys(results);
  for (size_t k = 0; k < results.size(); ++k) {
    add_tensor(signature.outputs, keys[k], results[k],
               {.name = fmt::format("{}:{}", call, k),
                .type = function.outputs[k].type,
                .shape = results[k].shape});
  }
  // A function without results still runs, for what it writes.
  if (results.empty()) {
    signature.outputs["call"] = {.name = nodes.add_node({.op = "NoOp", .inputs = {"^" + call}})};
  }
  return signature;
}

[[noreturn]] void refuse_choice(const std::string& name, std::span<const Trace> traces,
                                const std::string& problem) {
  std::string choices;
  for (size_t t = 0; t < std::min(traces.size(), kMaxListedTraces); ++t) {
    choices +=
        fmt::format("{}{} ({})", t == 0 ? "" : ", ", in_quotes(fmt::format("{}#{}", name, t)),
                    printable(arguments_text(traces[t])));
  }
  fail(ErrorCode::NotFound, "the function {} {}; give one of its traces as the signature: {}",
       in_quotes(name), problem, choices);
}

}  // namespace

Names function_names(const ObjectNodes& nodes) {
  const std::vector<SavedObject>& objects = nodes.meta().object_graph.objects;
  Names names;
  if (objects.empty()) return names;
  std::set<int> seen = {0};
  for (std::deque<std::pair<int, std::string>> pending = {{0, ""}}; !pending.empty();
       pending.pop_front()) {
    for (const auto& [name, id] : objects[pending.front().first].children) {
      const bool is_private = name.starts_with('_') && name != "__call__";
      const bool is_machinery = name == "signatures" || name == "keras_api" ||
                                name == "call_and_return_all_conditional_losses";
      if (id < 0 || id >= std::ssize(objects) || is_private || is_machinery ||
          !seen.insert(id).second)
        continue;
      const std::string path = pending.front().second + name;
      if (objects[id].kind != SavedObject::Kind::Function) {
        if (std::ranges::count(path, '.') < 3) pending.emplace_back(id, path + ".");
      } else if (!objects[id].traces.empty() && names.size() < kMaxListedFunctions) {
        names.push_back(path);
      }
    }
  }
  return names;
}

Names trace_names(const ObjectNodes& nodes, const std::string& function) {
  Names names;
  const SavedObject* object = find_function(nodes, function);
  if (object == nullptr) return names;
  const std::vector<Trace> traces = traces_of(nodes, *object);
  if (traces.size() == 1 && !defaults_of(*object, traces).empty()) return names;
  for (size_t t = 0; t < std::min(traces.size(), kMaxListedTraces); ++t) {
    names.push_back(fmt::format("{}#{}", function, t));
  }
  return names;
}

std::optional<SavedFunction> add_function(ObjectNodes& nodes, const std::string& name) {
  const size_t mark = name.rfind('#');
  const std::optional<uint64_t> number =
      mark == std::string::npos ? std::nullopt : formats::parse_unsigned(name.substr(mark + 1));
  const std::string path = number ? name.substr(0, mark) : name;
  const SavedObject* object = find_function(nodes, path);
  if (object == nullptr) return std::nullopt;
  const std::vector<Trace> traces = traces_of(nodes, *object);
  if (traces.empty()) {
    fail(ErrorCode::NotFound,
         "the function {} was saved without a trace; call it, or give it an input_signature, "
         "before saving",
         in_quotes(path));
  }
  if (number && *number >= traces.size())
    refuse_choice(path, traces, fmt::format("has no trace {}", *number));
  const std::vector<size_t> chosen =
      number ? std::vector<size_t>{*number} : defaults_of(*object, traces);
  if (chosen.empty()) refuse_choice(path, traces, "has no trace that is clearly its default");
  SavedFunction function;
  for (const size_t t : chosen) {
    function.traces.push_back(add_trace(nodes, traces[t], traces[chosen[0]]));
    function.arguments += (function.arguments.empty() ? "" : "; or ") + arguments_text(traces[t]);
  }
  return function;
}

}  // namespace headrace::engine
