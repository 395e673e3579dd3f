#pragma once

// In TensorFlow, an Identity of a reference variable shares the variable's buffer, and an update
// changes that buffer in place. Scripts rely on it:
//
//   with tf.control_dependencies([train]):
//     average.assign_sub(0.1 * (average - weight))
//
// Here `weight` is the Identity "weight/read", which ran before `train`, yet the subtraction sees
// the trained value. This finds such inputs, so that their variable can be read again.

#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <unordered_map>

#include "lower/graph/source_graph.h"

namespace headrace::lower {

class Aliases {
 public:
  /// `is_given` says whether an edge's value comes from elsewhere than its node, as a feed's does.
  Aliases(SourceGraph& source, std::function<bool(const Edge&)> is_given)
      : source_(&source), is_given_(std::move(is_given)) {}

  /// Whether a reference variable has been noted. Until then, `note` needs no dependencies.
  bool has_variables() const { return has_variables_; }
  /// Takes each node, or frame, after all its dependencies.
  void note(int unit, std::span<const int> dependencies);

  /// The variable whose buffer the input shares, if a write of it must precede the reader.
  std::optional<int> stale_input(int reader, const Edge& input) const;
  /// The same for a result, which shows every write of the run.
  std::optional<int> stale_result(const Edge& result) const;

 private:
  using Variables = std::shared_ptr<const std::set<int>>;
  struct Alias {
    int variable;
    bool is_reference;
  };
  std::optional<Alias> alias_of(const Edge& edge) const;
  std::optional<int> stale(const Edge& edge, const std::set<int>& written) const;

  SourceGraph* source_;
  std::function<bool(const Edge&)> is_given_;
  bool has_variables_ = false;
  std::unordered_map<int, Alias> aliases_;
  /// For each unit, the variables that are certain to be written before it starts, and once it
  /// ends.
  std::unordered_map<int, Variables> before_, after_;
  std::set<int> written_;
};

}  // namespace headrace::lower
