#include "hotspots/classify.h"

#include <cxxabi.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>
#include <initializer_list>

#include "hotspots/system.h"
#include "observe/text.h"

namespace headrace::hotspots {
namespace {

using observe::contains;
using Names = std::initializer_list<std::string_view>;

bool starts_with_any(std::string_view text, Names prefixes) {
  return std::any_of(prefixes.begin(), prefixes.end(),
                     [&](std::string_view prefix) { return text.starts_with(prefix); });
}

bool contains_any(std::string_view text, Names parts) {
  return std::any_of(parts.begin(), parts.end(),
                     [&](std::string_view part) { return contains(text, part); });
}

std::string demangled(const std::string& symbol) {
  std::string unversioned = symbol.substr(0, symbol.find('@'));
  if (!unversioned.starts_with("_Z")) return unversioned;
  int status = 0;
  char* const text = abi::__cxa_demangle(unversioned.c_str(), nullptr, nullptr, &status);
  std::string result = text != nullptr ? text : unversioned;
  std::free(text);
  return result;
}

/// What a std::function calls, which says more than the name of its adaptor; or else `signature`.
std::string_view wrapped_callable(std::string_view signature) {
  constexpr std::string_view kAdaptor = "std::_Function_handler<";
  const size_t end = signature.rfind(">::_M_invoke(");
  if (!signature.starts_with(kAdaptor) || end == std::string_view::npos) return signature;
  int depth = 0;
  for (size_t i = kAdaptor.size(); i < end; ++i) {
    if (signature[i] == '(' || signature[i] == '<') ++depth;
    if (signature[i] == ')' || signature[i] == '>') --depth;
    if (signature[i] == ',' && depth == 0) {
      const std::string_view callable = trimmed(signature.substr(i + 1, end - i - 1));
      return contains(callable, "::") ? callable : signature;
    }
  }
  return signature;
}

Runtime runtime_of(std::string_view name, std::string_view library) {
  if (starts_with_any(library, {"libomp", "libiomp"}) ||
      starts_with_any(name, {"__kmp", "kmp_flag"})) {
    return Runtime::LlvmOpenMP;
  }
  if (library.starts_with("libgomp") || starts_with_any(name, {"gomp_", "GOMP_"})) {
    return Runtime::GnuOpenMP;
  }
  if (starts_with_any(name, {"Eigen::ThreadPoolTempl", "Eigen::NonBlockingThreadPoolTempl",
                             "Eigen::RunQueue", "Eigen::EventCount"})) {
    return Runtime::Eigen;
  }
  if (starts_with_any(library, {"libtbb.", "libtbb-"}) || name.starts_with("tbb::detail::r1::")) {
    return Runtime::Tbb;
  }
  if (starts_with_any(name, {"blas_thread_server", "exec_blas_async_wait"}))
    return Runtime::OpenBlas;
  return library.starts_with("libheadrace") ? Runtime::Headrace : Runtime::None;
}

bool spins(Runtime runtime, std::string_view name) {
  switch (runtime) {
    // These are often stripped, but do little else that takes time.
    case Runtime::GnuOpenMP:
    case Runtime::LlvmOpenMP:
    case Runtime::Tbb:
    case Runtime::OpenBlas: return !name.starts_with("__kmpc_atomic");
    case Runtime::Eigen:
      return contains_any(name, {"WorkerLoop", "Steal", "WaitForWork", "NonEmptyQueueIndex",
                                 "PopBack", "PopFront", "Empty"});
    default: return false;
  }
}

Traits traits_of(std::string_view name, std::string_view path) {
  const std::string_view library = file_name(path);
  const bool loader = starts_with_any(library, {"ld-linux", "ld-2.", "ld-musl"});
  Traits traits;
  traits.runtime = runtime_of(name, library);
  traits.spins = spins(traits.runtime, name);
  traits.yields = name.ends_with("sched_yield");
  traits.system = loader || traits.yields ||
                  starts_with_any(library, {"libc.so", "libc-2.", "libpthread", "libstdc++",
                                            "libc++", "[vdso]"});
  traits.interpreter = starts_with_any(library, {"python", "libpython"});
  // musl's loader is its C library too.
  traits.startup =
      (loader && !library.starts_with("ld-musl") && !contains(name, "tls")) ||
      starts_with_any(name, {"PyImport_ImportModuleLevelObject", "Py_Initialize", "_Py_Initialize",
                             "pymain_init", "headrace::codegen::compile", "headrace::Model::load"});
  traits.tensorflow = is_tensorflow(path);
  traits.executor = traits.tensorflow && contains(name, "ExecutorState");
  return traits;
}

}  // namespace

std::string_view name_of(Runtime runtime) {
  switch (runtime) {
    case Runtime::GnuOpenMP:
    case Runtime::LlvmOpenMP: return "OpenMP";
    case Runtime::Eigen: return "Eigen";
    case Runtime::Tbb: return "TBB";
    case Runtime::OpenBlas: return "OpenBLAS";
    case Runtime::Headrace: return "headrace";
    default: return "other";
  }
}

std::string short_name(std::string_view signature) {
  constexpr std::string_view kAnonymous = "(anonymous namespace)::";
  constexpr std::string_view kOperator = "operator";
  std::string name;
  int depth = 0;
  bool after_parameters = false;
  while (!signature.empty()) {
    size_t length = 1;
    const char c = signature.front();
    if (signature.starts_with(kAnonymous)) {
      length = kAnonymous.size();
    } else if (signature.starts_with(kOperator)) {
      // An operator's brackets and spaces are part of its name.
      const std::string_view rest = signature.substr(kOperator.size());
      const size_t symbol = rest.starts_with("()")  ? 2
                            : rest.starts_with(' ') ? 1
                                                    : rest.find_first_not_of("<>=-");
      length = kOperator.size() + std::min(symbol, rest.size());
      if (depth == 0) name += signature.substr(0, length);
    } else if (c == '<' || c == '(' || c == '[') {
      if (depth++ == 0 && c == '<') name += "<>";
    } else if (c == '>' || c == ')' || c == ']') {
      depth = std::max(depth - 1, 0);
      if (depth == 0 && c == ')') after_parameters = !name.empty() && !name.ends_with("decltype");
    } else if (depth == 0 && c == ' ' && after_parameters) {
      length = std::min(signature.find(':'), signature.size());  // " const", " [clone .cold]"
    } else if (depth == 0 && c == ' ') {
      if (!signature.starts_with(" <")) name.clear();  // That was the result's type.
    } else if (depth == 0) {
      name += c;
    }
    signature.remove_prefix(length);
  }
  return name;
}

bool is_tensorflow(std::string_view path) {
  return contains(path, "-packages/tensorflow/") || contains(file_name(path), "tensorflow");
}

Function native_function(const std::string& symbol, std::string_view path) {
  constexpr size_t kLongestSignature = 1000;
  const std::string signature = demangled(symbol);
  std::string name = symbol.starts_with("_Z") ? short_name(wrapped_callable(signature)) : "";
  if (name.empty()) name = signature;
  return {observe::shortened(name, kLongestSignature),
          observe::shortened(signature, kLongestSignature), std::string(file_name(path)),
          traits_of(name, path)};
}

Function generated_function(const std::string& name) {
  if (!name.starts_with("py::")) return {name, name, "[generated]", {}};
  // "py::FUNCTION:FILE"
  const std::string_view rest = std::string_view(name).substr(4);
  const size_t colon = std::min(rest.find(':'), rest.size());
  const std::string_view function = rest.substr(0, colon);
  const std::string_view file = rest.substr(std::min(colon + 1, rest.size()));
  return {fmt::format("{} ({})", function, file_name(file)),
          fmt::format("{} ({})", function, file),
          "[python]",
          {.startup = function == "_find_and_load", .interpreter = true, .python_function = true}};
}

Verdict classify(StackTraits stack, bool in_kernel, bool at_pause) {
  const auto own =
      std::find_if(stack.begin(), stack.end(), [](const Traits& t) { return !t.system; });
  const Traits worker = own != stack.end() ? *own : Traits();
  const bool yielding = !stack.empty() && stack.front().yields;
  // Other time in the kernel is that of going to sleep or waking others, the cure for spinning.
  if (at_pause || yielding || (worker.spins && !in_kernel)) return {Activity::Spin, worker.runtime};
  if (std::any_of(stack.begin(), stack.end(), [](const Traits& t) { return t.startup; })) {
    return {Activity::Startup};
  }
  return {worker.interpreter ? Activity::Python : Activity::Compute};
}

void ThreadRole::observe(StackTraits stack, bool whole) {
  executor_ |= std::any_of(stack.begin(), stack.end(), [](const Traits& t) { return t.executor; });
  if (certain_) return;
  // The runtime that started the thread is the outermost on its stack.
  const auto owner = std::find_if(stack.rbegin(), stack.rend(), [](const Traits& t) {
    return t.runtime != Runtime::None || t.interpreter;
  });
  if (owner == stack.rend()) return;
  owner_ = *owner;
  certain_ = whole;
}

std::string ThreadRole::pool_name(std::string_view name) const {
  if (name.starts_with("tf_data")) return "tf.data";
  if (owner_.runtime == Runtime::Eigen && owner_.tensorflow) {
    return executor_ ? "TensorFlow inter-op" : "TensorFlow intra-op";
  }
  if (owner_.runtime != Runtime::None) return std::string(name_of(owner_.runtime));
  if (owner_.interpreter) return "Python threads";
  name = name.substr(0, name.find_last_not_of("0123456789-_/:# ") + 1);
  return name.empty() ? "other threads" : fmt::format("other threads ({})", name);
}

}  // namespace headrace::hotspots
