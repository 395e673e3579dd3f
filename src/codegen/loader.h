#pragma once

#include <memory>
#include <string_view>

#include "tile/kernel.h"

namespace headrace::codegen {

/// A kernel's object file, linked into executable memory. Loading needs nothing of LLVM.
class LoadedCode {
 public:
  /// `name` is for debuggers and profilers.
  LoadedCode(std::string_view object, std::string_view name);

  tile::KernelFn entry() const { return entry_; }
  size_t bytes() const { return bytes_; }

 private:
  std::shared_ptr<void> pages_;
  std::shared_ptr<void> symbol_;
  tile::KernelFn entry_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace headrace::codegen
