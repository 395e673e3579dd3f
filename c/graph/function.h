#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "c/ops/signature.h"
#include "formats/proto/wire.h"

namespace headrace::c {

/// Only a session looks inside a function, so it is kept as the FunctionDef that it came in.
struct Function {
  explicit Function(std::string_view function_def);
  std::string bytes;
  Signature signature;
};
using FunctionPtr = std::shared_ptr<const Function>;

/// The ops and the functions that the nodes of a graph, or the ops of a context, may name.
class Library {
 public:
  /// Throws if an op, or a function that differs, has that name.
  void add(const FunctionPtr& function);
  /// Null if there is none. The result lasts as long as any copy of the library.
  const Signature* find(std::string_view name) const;
  /// Throws NotFound instead.
  const Signature& at(std::string_view name) const;
  /// In the order in which they were added.
  const std::vector<FunctionPtr>& functions() const { return functions_; }
  /// Adds the functions from position `first` on to a GraphDef.
  void write(formats::Writer& graph_def, size_t first) const;

 private:
  std::vector<FunctionPtr> functions_;
  std::unordered_map<std::string_view, const Function*> by_name_;
};

}  // namespace headrace::c

struct TF_Function {
  headrace::c::FunctionPtr function;
};
