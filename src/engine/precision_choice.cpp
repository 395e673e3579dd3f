#include "engine/precision_choice.h"

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "base/text.h"

namespace headrace::engine {
namespace {

/// Whether `scope` is one or more whole parts of a node's name.
bool lies_in(const std::string& node, const std::string& scope) {
  for (size_t at = node.find(scope); at != std::string::npos; at = node.find(scope, at + 1)) {
    const size_t end = at + scope.size();
    if ((at == 0 || node[at - 1] == '/') && (end == node.size() || node[end] == '/')) return true;
  }
  return false;
}

/// "dense" for "dense_12", and empty for a name that ends in no such number.
std::string stem_of(const std::string& name) {
  const size_t last = name.find_last_not_of("0123456789");
  const bool is_numbered = last != std::string::npos && last + 1 < name.size() && name[last] == '_';
  return is_numbered ? name.substr(0, last) : "";
}

class Names {
 public:
  explicit Names(const formats::GraphDef& graph) {
    add(graph.nodes);
    for (const auto& [name, function] : graph.functions) add(function.nodes);
  }

  /// Keras 3 gives the nodes of a layer "dense" the scope "dense_1", and those of "dense_1" the
  /// scope "dense_1_2". So a numbered scope counts, unless the graph also uses names as they are.
  std::vector<std::string> scopes_for(const std::string& name) const {
    const std::string stem = stem_of(name);
    const bool is_as_written = scopes_.contains(stem.empty() ? name : stem);
    std::vector<std::string> numbered;
    for (const std::string& scope : scopes_) {
      if (!is_as_written && !name.empty() && stem_of(scope) == name) numbered.push_back(scope);
    }
    if (!numbered.empty()) return numbered;
    if (has(name)) return {name};
    const std::vector<std::string> known(scopes_.begin(), scopes_.end());
    fail(ErrorCode::NotFound, "the model has no layer {} to keep{}", in_quotes(name),
         suggestion(name, known));
  }

 private:
  // The scopes of products and lookups are the only ones that matter. A variable's name, for
  // instance, has its layer's without a number.
  void add(const std::vector<formats::NodeDef>& nodes) {
    for (const formats::NodeDef& node : nodes) {
      if (node.op == "VarHandleOp" || node.name.ends_with("/Read/ReadVariableOp")) continue;
      nodes_.push_back(&node.name);
      const auto has_part = [&](const char* part) {
        return node.op.find(part) != std::string::npos;
      };
      if (std::ranges::none_of(std::array{"MatMul", "Einsum", "Conv", "Gather", "Call"}, has_part))
        continue;
      std::vector<std::string> parts = split_text(node.name, '/');
      scopes_.insert(parts.begin(), parts.end() - 1);
    }
  }

  /// A node in a loop's body is known by the loop's name and then its own.
  bool has(const std::string& name) const {
    const auto is_node = [&](const std::string& scope) {
      return !scope.empty() && std::ranges::any_of(nodes_, [&](const std::string* node) {
        return lies_in(*node, scope);
      });
    };
    if (is_node(name)) return true;
    for (size_t at = name.rfind('/'); at != std::string::npos && at > 0;
         at = name.rfind('/', at - 1)) {
      const auto is_caller = [&](const std::string* node) { return *node == name.substr(0, at); };
      if (std::ranges::any_of(nodes_, is_caller)) return has(name.substr(at + 1));
    }
    return false;
  }

  std::vector<const std::string*> nodes_;
  std::set<std::string> scopes_;
};

}  // namespace

PrecisionChoice::PrecisionChoice(Precision precision, std::vector<std::string> keep,
                                 const formats::GraphDef& graph)
    : precision_(parse_precision(name_of(precision))), keep_(std::move(keep)) {
  if (keep_.empty()) return;
  const Names names(graph);
  for (const std::string& name : keep_) {
    for (std::string& scope : names.scopes_for(name)) scopes_.push_back(std::move(scope));
  }
}

bool PrecisionChoice::keeps(const std::string& node) const {
  return std::ranges::any_of(scopes_,
                             [&](const std::string& scope) { return lies_in(node, scope); });
}

void PrecisionChoice::note_reduced(const std::string& node) {
  const ForkDelay no_fork;
  const std::lock_guard lock(mutex_);
  reduced_.insert(node);
}

std::vector<std::string> PrecisionChoice::reduced() const {
  const std::lock_guard lock(mutex_);
  return {reduced_.begin(), reduced_.end()};
}

}  // namespace headrace::engine
