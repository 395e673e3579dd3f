#pragma once

// What takes the place of LLVM's strength reduction and scheduling in inner loops. Left to those, a
// product's loop recomputes its rows' addresses and spills its tile, for some sizes and not others.

#include <llvm/IR/Function.h>

namespace headrace::codegen {

/// Makes each address a pointer computed outside its loop, plus an index, plus a constant.
void hoist_addresses(llvm::Function& function);

/// Registers the scheduler "headrace": LLVM's own, except that a loop which carries a tile of
/// vectors keeps the order in which it was written.
void register_scheduler();

}  // namespace headrace::codegen
