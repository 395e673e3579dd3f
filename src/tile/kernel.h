#pragma once

// The tile IR: a small SSA loop language over scalars and vectors of any width. It is all that
// reaches LLVM.

#include <string>
#include <vector>

#include "base/isa.h"
#include "base/sizes/extent.h"
#include "ir/fn.h"

namespace headrace::tile {

using ir::Fn;
using Id = int32_t;

/// bool, an integer or a float dtype; one lane is a scalar. Indices are int64. A bool is a byte in
/// memory. float16 and bfloat16 are loaded, stored, selected and cast, and nothing else.
struct Type {
  DType dtype = DType::I64;
  int lanes = 1;
  bool operator==(const Type&) const = default;
};

enum class Op : uint8_t {
  Literal,    ///< A scalar with the bits `imm`.
  Setting,    ///< A scalar with the bits settings[imm].
  TaskBegin,  ///< The range of tasks of this call.
  TaskEnd,
  Apply,  ///< `fn` of args, as ir::Fn defines it.
  Fma,    ///< args[0] * args[1] + args[2], fused where the CPU can.
  /// Adds to each lane of args[2] the products of the narrow numbers that the same int32 lane of
  /// args[0] and of args[1] hold. `imm` is the Feature whose instruction does it, and so says what
  /// numbers they are: see base/micro_kernels.h.
  AddProducts,
  Divide,   ///< Of integers known to be non-negative, by a positive one.
  Greater,  ///< args[0] > args[1] ? args[0] : args[1], which gives args[1] if either is NaN.
  Lesser,   ///< args[0] < args[1] ? args[0] : args[1].
  Splat,
  Lanes,     ///< 0, 1, 2, ...
  Shuffle,   ///< Lane i is lane pattern[i] of args[0] followed by args[1]. One lane gives a scalar.
  Load,      ///< buffers[imm] at args[0], under the optional mask args[1]; masked lanes read 0.
  Store,     ///< args[0] to buffers[imm] at args[1], under the optional mask args[2].
  Prefetch,  ///< buffers[imm] at args[0], which may be out of bounds, into the second-level cache.
  Loop,  ///< args: begin, end, step (positive), then the initial carried values. Runs blocks[imm].
  If,    ///< args: a bool scalar, then the carried values. Runs blocks[imm] once if it is true.
  Counter,    ///< The variable of the Loop that runs blocks[imm]. In an If it is zero.
  Carried,    ///< The carried value `imm` of the block whose Counter is args[0].
  LoopValue,  ///< The final carried value `imm` of the Loop or If args[0].
};

constexpr bool runs_block(Op op) { return op == Op::Loop || op == Op::If; }
/// For a Loop or an If, how many arguments come before the carried values.
constexpr int control_arguments(Op op) { return op == Op::Loop ? 3 : 1; }
/// Whether a kernel can hold values of the dtype.
constexpr bool is_supported(DType dtype) { return is_plain(dtype) && !is_complex(dtype); }

/// For Load and Store, a scalar index is that of consecutive lanes, and a vector index (int32 or
/// int64) gathers or scatters. A mask has as many lanes as the value. Only elements are aligned.
struct Inst {
  Op op = Op::Literal;
  Fn fn = Fn::None;
  Type type;
  int64_t imm = 0;
  std::vector<Id> args;
  std::vector<int> pattern;
};

struct Block {
  std::vector<Id> body;    ///< Starts with the Counter and the Carried values, in a Loop or If.
  std::vector<Id> yields;  ///< The next carried values.
  /// How many trips a Loop typically takes, if its schedule says. Not part of the structure.
  double trips = 0;
};

enum class Access : uint8_t {
  Read,     ///< May share memory with a Write buffer, if no element is read after it is written.
  Write,    ///< May be read too.
  Scratch,  ///< Private to the thread, and aligned to 64 bytes.
};

struct KernelBuffer {
  DType dtype;
  Access access;
  Id offset = -1;  ///< For Scratch: the Setting that holds its offset in bytes.
};

struct Kernel {
  std::string name;  ///< For people; not part of the structure.
  std::vector<Inst> insts;
  std::vector<Block> blocks;  ///< blocks[0] is the kernel's body.
  std::vector<KernelBuffer> buffers;
  /// Extents, strides and scalar constants. The code generator may compile each in or read it at
  /// run time, so kernels that differ only here can share machine code. Open ones are always read.
  Extents settings;
  Extent scratch_bytes;
  Extent tasks = 1;
  /// An estimate for typical sizes.
  double cycles_per_task = 0;
};

/// Runs tasks [begin, end). KernelBuffer i, unless it is scratch, is at table[slots[i]].
using KernelFn = void (*)(void* const* table, const int32_t* slots, const int64_t* settings,
                          void* scratch, int64_t begin, int64_t end);

/// What schedules need to know of the CPU.
struct Target {
  int vector_bytes = 32;
  int vector_registers = 16;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
  Features features = {};
};

std::string to_text(const Kernel& kernel);

}  // namespace headrace::tile
