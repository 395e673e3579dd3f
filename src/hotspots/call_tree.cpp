#include "hotspots/call_tree.h"

#include <fmt/core.h>

#include "hotspots/classify.h"

namespace headrace::hotspots {
namespace {

constexpr size_t kMostFunctions = 100'000;
constexpr uint32_t kOtherFunctions = 0;

}  // namespace

CallTree::CallTree(Recording& recording) : recording_(recording) {
  label("[other functions]", "[unknown]");
  recording_.calls.emplace_back();
}

uint32_t CallTree::add_function(Function function) {
  recording_.functions.push_back(std::move(function));
  last_stack_.push_back(0);
  return recording_.functions.size() - 1;
}

template <class Make>
uint32_t CallTree::named(const std::string& key, const Make& make) {
  if (const auto found = named_.find(key); found != named_.end()) return found->second;
  if (recording_.functions.size() >= kMostFunctions) return kOtherFunctions;
  return named_[key] = add_function(make());
}

uint32_t CallTree::label(const std::string& name, std::string_view library) {
  return named(fmt::format("{}\n{}", name, library),
               [&] { return Function{name, name, std::string(library), {}}; });
}

uint32_t CallTree::function_at(const Location& location, const AddressSpace& space) {
  if (!location.executable) return label("[unknown]", "[unknown]");
  if (location.binary == nullptr) {
    if (const std::string* name = space.perf_map().name_at(location.address)) {
      return named(*name, [&] { return generated_function(*name); });
    }
    if (location.module == nullptr) return label(kUnnamedCode, "[generated]");
  }
  Module& module = *location.module;
  std::optional<Binary::Symbol> symbol;
  if (location.binary != nullptr) symbol = location.binary->function_at(location.address);
  const uint64_t begin = symbol ? symbol->begin : 0;
  if (const auto found = module.functions.find(begin); found != module.functions.end()) {
    return found->second;
  }
  if (recording_.functions.size() >= kMostFunctions) return kOtherFunctions;
  std::string name(file_name(module.path()));
  if (symbol) name = symbol->name != nullptr ? symbol->name : fmt::format("{}+{:#x}", name, begin);
  return module.functions[begin] = add_function(native_function(name, module.path()));
}

/// 0 if there is no such node, and no room for it.
uint32_t CallTree::child(uint32_t parent, uint32_t function, size_t limit) {
  const uint64_t key = uint64_t{parent} << 32 | function;
  if (const auto found = children_.find(key); found != children_.end()) return found->second;
  if (recording_.calls.size() >= limit) return 0;
  recording_.calls.push_back({parent, function, 0});
  return children_[key] = recording_.calls.size() - 1;
}

void CallTree::add(std::span<const uint32_t> stack, double seconds) {
  ++stacks_;
  recording_.functions[stack.front()].self += seconds;
  bool in_python = false;
  for (uint32_t number : stack) {
    Function& function = recording_.functions[number];
    if (std::exchange(last_stack_[number], stacks_) != stacks_) function.total += seconds;
    if (function.traits.python_function && !std::exchange(in_python, true))
      function.python_self += seconds;
  }

  const auto descend = [&](std::span<const uint32_t> path, size_t limit) {
    uint32_t node = 0;
    for (auto function = path.rbegin(); function != path.rend(); ++function) {
      node = child(node, *function, limit);
      if (node == 0) break;
    }
    return node;
  };
  uint32_t node = descend(stack, kMostNodes);
  if (node == 0) {
    const uint32_t others = label("[other stacks]", "");
    node = descend(std::array{stack.front(), others, stack.back()}, kMostNodes + kMostFunctions);
    if (node == 0) node = child(0, others, SIZE_MAX);
  }
  recording_.calls[node].self += seconds;
}

}  // namespace headrace::hotspots
