#pragma once

// The precision that a model was loaded with, and the layers that it does and does not apply to.

#include <set>
#include <string>
#include <vector>

#include "base/fork.h"
#include "formats/models/graph_def.h"
#include "headrace/precision.h"

namespace headrace::engine {

/// Thread-safe.
class PrecisionChoice {
 public:
  /// Throws NotFound if a name in `keep` stands for no node of the graph.
  PrecisionChoice(Precision precision, std::vector<std::string> keep,
                  const formats::GraphDef& graph);

  Precision precision() const { return precision_; }
  /// As the user gave them.
  const std::vector<std::string>& keep() const { return keep_; }
  bool keeps(const std::string& node) const;

  void note_reduced(const std::string& node);
  std::vector<std::string> reduced() const;

 private:
  Precision precision_;
  std::vector<std::string> keep_;
  /// The same as the graph spells them.
  std::vector<std::string> scopes_;
  mutable ForkSafe<> mutex_;
  std::set<std::string> reduced_;
};

}  // namespace headrace::engine
