#pragma once

// What a model's graph can name beside its inputs: variables, random state, tables and files.

#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "base/constant.h"
#include "base/object.h"
#include "formats/checkpoints/checkpoint.h"

namespace headrace::lower {

/// An object of the lowering's own, which means nothing outside headrace.
class OwnObject : public Object {};

/// A variable, or something that is treated as one. Its handle is a constant that points here. The
/// engine keeps its value.
struct State : OwnObject {
  enum class Role : uint8_t {
    Variable,
    Private,  ///< Belongs to one node, as a random counter does.
    Local,    ///< Lasts for one call, as a TensorArray or a stack does.
  };
  Role role = Role::Variable;
  std::string name;
  /// Counts the model's states from zero.
  int index = 0;
  /// Set at load, in place of a stored value, if the model never writes the variable.
  ConstantPtr frozen;
  /// For a variable that the caller owns: its position among those.
  int shared = -1;
};

/// The values that one call sees in the states.
class VariableView {
 public:
  VariableView() = default;
  VariableView(const VariableView&) = delete;
  VariableView& operator=(const VariableView&) = delete;
  virtual ~VariableView() = default;

  /// Undefined if it has none. Nobody else changes it until the call ends.
  virtual const Tensor& value_of(State& state) = 0;
  /// Gives a state its first value, which it keeps even if the call fails.
  virtual void initialize(State& state, Tensor value) = 0;
};

/// Gives checkpoint tensors by key and slice spec.
using TensorSource = std::function<std::vector<ConstantPtr>(
    std::span<const std::string> keys, std::span<const std::string> slices, Workers&)>;

/// Thread-safe, except for the public fields.
class Resources {
 public:
  struct Handle {
    State* state;
    ConstantPtr constant;
  };
  /// Finds or creates a state.
  Handle state(State::Role role, const std::string& name);
  std::vector<State*> states() const;
  /// The handle of a table or another resource of an op's own.
  ConstantPtr object(const std::string& key, const std::function<ObjectPtr()>& create);
  bool has_objects() const;

  /// Which files the graph may read: any, or those inside `folder`, or with neither, none.
  bool may_read_anywhere = false;
  std::string folder;
  /// Where the model's own file really lies. Links inside `folder` may lead there.
  std::string linked_folder;
  /// Whether they may lead anywhere.
  bool follows_links = false;
  /// The path by which to open a file that the graph names. Throws if the graph may not read it.
  std::string readable_path(const std::string& path) const;

  /// While the model is being restored: what its restore ops read.
  TensorSource checkpoint;
  /// While the model is being saved: what its save ops were given. State that was never loaded
  /// has an undefined tensor.
  std::vector<formats::CheckpointItem> saved;

 private:
  mutable std::mutex mutex_;
  std::map<std::pair<State::Role, std::string>, Handle> states_;
  std::map<std::string, ConstantPtr> objects_;
};

/// Reads from a checkpoint on all threads. Equal entries become one constant.
/// If it `spills`, its large tensors wait in a file: see base/spill.h.
TensorSource checkpoint_source(const std::string& prefix, bool spills = false);

}  // namespace headrace::lower
