#pragma once

// An eager context is a session whose graph gains a node for each kind of call: an op, its
// attributes, and placeholders for its operands.

#include <map>
#include <mutex>
#include <span>

#include "c/config.h"
#include "c/graph/function.h"
#include "c/ops/node_types.h"
#include "c/tensor.h"
#include "headrace/session.h"
#include "tensorflow/c/eager/c_api.h"

struct TFE_ContextOptions {
  headrace::c::Config config;
  TFE_ContextDevicePlacementPolicy policy = TFE_DEVICE_PLACEMENT_SILENT;
};

/// Thread-safe.
struct TFE_Context {
 public:
  explicit TFE_Context(const TFE_ContextOptions& options);

  TFE_ContextDevicePlacementPolicy policy() const { return policy_; }
  const headrace::Session& session() const { return session_; }
  void add(const headrace::c::FunctionPtr& function);
  bool has_function(std::string_view name);
  /// Throws NotFound.
  const headrace::c::Signature& signature_of(std::string_view name);
  /// What runs a node that has no name or inputs, but all of its attributes.
  headrace::Session::Callable prepare(headrace::formats::NodeDef def,
                                      const headrace::c::Types& inputs, size_t num_outputs);

 private:
  TFE_ContextDevicePlacementPolicy policy_;
  headrace::Session session_;
  std::mutex mutex_;  ///< Guards all that follows.
  headrace::c::Library library_;
  /// By the serialised node. The session decides whose plans it keeps.
  std::map<std::string, headrace::RunSpec> specs_;
  int64_t num_nodes_ = 0;
};

struct TFE_TensorHandle {
  TF_Tensor tensor;
};

namespace headrace::c {

/// Throws unless `device` is null, is empty, or names this process's CPU.
void check_device(const char* device);

}  // namespace headrace::c
