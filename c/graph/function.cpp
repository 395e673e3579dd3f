#include "c/graph/function.h"

#include "base/text.h"
#include "c/graph/graph.h"

namespace headrace::c {

Function::Function(std::string_view function_def) : bytes(function_def) {
  parsed("FunctionDef", [&] {
    for (formats::Reader in(bytes); in.next();) {
      if (in.field() == 1) signature = parse_signature(in.bytes());
    }
  });
}

void Library::add(const FunctionPtr& function) {
  const std::string& name = function->signature.name;
  if (find_signature(name) != nullptr) fail("a function cannot be named after the op {}", name);
  const auto [entry, is_new] = by_name_.try_emplace(name, function.get());
  if (is_new) {
    functions_.push_back(function);
    return;
  }
  // Equal functions need not have equal bytes, since a message's maps come in any order.
  const auto in_order = [](const Function& known) {
    formats::Writer library;
    library.add_bytes(1, known.bytes);
    formats::Writer graph_def;
    graph_def.add_message(2, std::move(library));
    return formats::serialize(formats::parse_graph_def(graph_def.str()));
  };
  if (entry->second->bytes != function->bytes && in_order(*entry->second) != in_order(*function))
    fail("there is another function named {} already", in_quotes(name));
}

const Signature* Library::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? find_signature(name) : &found->second->signature;
}

const Signature& Library::at(std::string_view name) const {
  if (const Signature* signature = find(name)) return *signature;
  fail(ErrorCode::NotFound, "there is no op or function named {}{}", in_quotes(name),
       suggestion(name, op_names()));
}

void Library::write(formats::Writer& graph_def, size_t first) const {
  formats::Writer library;
  for (size_t i = first; i < functions_.size(); ++i) library.add_bytes(1, functions_[i]->bytes);
  graph_def.add_message(2, std::move(library));
}

}  // namespace headrace::c

using namespace headrace::c;

TF_Function* TF_FunctionImportFunctionDef(const void* proto, size_t length, TF_Status* status) {
  const auto import = [&] {
    return new TF_Function{std::make_shared<Function>(bytes_at(proto, length))};
  };
  return guarded(status, import, nullptr);
}

void TF_FunctionToFunctionDef(TF_Function* function, TF_Buffer* proto, TF_Status* status) {
  guarded(status, [&] { fill(proto, function->function->bytes); });
}

const char* TF_FunctionName(TF_Function* function) {
  return function->function->signature.name.c_str();
}
void TF_DeleteFunction(TF_Function* function) { delete function; }

void TF_GraphCopyFunction(TF_Graph* graph, const TF_Function* function, const TF_Function* gradient,
                          TF_Status* status) {
  guarded(status, [&] {
    headrace::require(function != nullptr, "the function is null");
    const std::lock_guard lock(graph->shared->mutex);
    graph->shared->library.add(function->function);
    if (gradient != nullptr) graph->shared->library.add(gradient->function);
  });
}

int TF_GraphNumFunctions(TF_Graph* graph) {
  const std::lock_guard lock(graph->shared->mutex);
  return static_cast<int>(graph->shared->library.functions().size());
}

int TF_GraphGetFunctions(TF_Graph* graph, TF_Function** functions, int room, TF_Status* status) {
  const auto copy = [&] {
    const std::lock_guard lock(graph->shared->mutex);
    int count = 0;
    for (const FunctionPtr& function : graph->shared->library.functions()) {
      if (count < room) functions[count++] = new TF_Function{function};
    }
    return count;
  };
  return guarded(status, copy, 0);
}
