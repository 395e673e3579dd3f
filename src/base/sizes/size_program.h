#pragma once

// Extents as a small integer program, which each call runs on its own sizes. It has a part for the
// start of the call, and a part for each step that finds sizes.

#include <array>
#include <map>

#include "base/sizes/extent.h"

namespace headrace {

/// A number in a plan: a constant, or else a register of the plan's SizeProgram.
class Size {
 public:
  Size(int64_t constant = 0) : constant_(constant) {}  // NOLINT(google-explicit-constructor)
  static Size in_register(int number) { return {0, number}; }

  bool is_fixed() const { return register_ < 0; }
  int64_t in(const int64_t* registers) const {
    return is_fixed() ? constant_ : registers[register_];
  }
  /// For the register of a symbol that is found while the plan runs.
  void set(int64_t* registers, int64_t value) const { registers[register_] = value; }
  /// The number, or "r7" for register 7.
  std::string text() const;

 private:
  Size(int64_t constant, int number) : constant_(constant), register_(number) {}

  int64_t constant_;
  int register_ = -1;
};

Shape shape_in(std::span<const Size> sizes, const int64_t* registers);

class SizeProgram {
 public:
  /// Room for the registers of one run, which most programs find on the stack.
  class Registers {
   public:
    int64_t* data() { return large_.empty() ? small_.data() : large_.data(); }

   private:
    friend SizeProgram;
    std::array<int64_t, 1024> small_;
    std::vector<int64_t> large_;
  };

  bool empty() const { return initial_.empty(); }
  /// Computes what the call's own sizes decide. False if the arithmetic overflows.
  bool run(std::span<const int64_t> inputs, Registers& registers) const;
  /// Computes what follows from a definition, whose symbols have just been set.
  bool run_after(int definition, int64_t* registers) const;

 private:
  friend class SizeProgramWriter;
  struct Step {
    enum class Op : uint8_t { Input, Copy, Add, Multiply, Divide, Lesser, Greater, Call };
    Op op;
    int to;
    int a;  ///< A register. For Input, the input; for Call, the first of its `b` arguments.
    int b = 0;
    int fn = 0;
  };

  bool run_part(size_t part, std::span<const int64_t> inputs, int64_t* registers) const;

  std::vector<int64_t> initial_;
  /// The steps for the start of the call, and then those for each definition.
  std::vector<std::vector<Step>> parts_;
  std::vector<SizeFn> functions_;
};

/// Equal extents get one register.
class SizeProgramWriter {
 public:
  Size size_of(const Extent& extent);
  std::vector<Size> sizes_of(const Extents& shape);
  /// The first of consecutive registers that hold the extents.
  int block_of(std::span<const Extent> extents);
  SizeProgram finish() { return std::move(program_); }

 private:
  using Op = SizeProgram::Step::Op;
  int register_of(const Extent& extent);
  int register_of_atom(const Symbols& symbols, int number);
  int add(int definition, Op op, int a, int b, int fn = 0);

  SizeProgram program_;
  std::map<Extent, int, Extent::ByForm> registers_;
};

}  // namespace headrace
