#include "base/sizes/size_program.h"

#include <algorithm>

#include "base/sizes/symbols.h"

namespace headrace {

std::string Size::text() const {
  return is_fixed() ? std::to_string(constant_) : fmt::format("r{}", register_);
}

Shape shape_in(std::span<const Size> sizes, const int64_t* registers) {
  Shape shape(sizes.size());
  for (size_t i = 0; i < sizes.size(); ++i) shape[i] = sizes[i].in(registers);
  return shape;
}

bool SizeProgram::run(std::span<const int64_t> inputs, Registers& registers) const {
  if (initial_.size() > registers.small_.size()) registers.large_.resize(initial_.size());
  std::ranges::copy(initial_, registers.data());
  return run_part(0, inputs, registers.data());
}

bool SizeProgram::run_after(int definition, int64_t* registers) const {
  return run_part(definition + 1, {}, registers);
}

bool SizeProgram::run_part(size_t part, std::span<const int64_t> inputs, int64_t* registers) const {
  if (part >= parts_.size()) return true;
  int64_t* const r = registers;
  bool overflows = false;
  for (const auto& [op, to, a, b, fn] : parts_[part]) {
    switch (op) {
      case Step::Op::Input: r[to] = inputs[a]; break;
      case Step::Op::Copy: r[to] = r[a]; break;
      case Step::Op::Add: overflows |= __builtin_add_overflow(r[a], r[b], &r[to]); break;
      case Step::Op::Multiply: overflows |= __builtin_mul_overflow(r[a], r[b], &r[to]); break;
      case Step::Op::Divide: r[to] = r[b] <= 0 ? 0 : r[a] / r[b] - (r[a] % r[b] < 0 ? 1 : 0); break;
      case Step::Op::Lesser: r[to] = std::min(r[a], r[b]); break;
      case Step::Op::Greater: r[to] = std::max(r[a], r[b]); break;
      case Step::Op::Call: {
        const std::span<const int64_t> arguments(r + a, b);
        r[to] = !overflows && std::ranges::min(arguments) > 0 ? functions_[fn](arguments) : 1;
        break;
      }
    }
  }
  return !overflows;
}

Size SizeProgramWriter::size_of(const Extent& extent) {
  return extent.is_fixed() ? Size(extent.fixed()) : Size::in_register(register_of(extent));
}

std::vector<Size> SizeProgramWriter::sizes_of(const Extents& shape) {
  std::vector<Size> sizes;
  for (const Extent& extent : shape) sizes.push_back(size_of(extent));
  return sizes;
}

int SizeProgramWriter::block_of(std::span<const Extent> extents) {
  for (const Extent& extent : extents) size_of(extent);
  const auto first = static_cast<int>(program_.initial_.size());
  for (const Extent& extent : extents) {
    if (extent.is_fixed()) {
      program_.initial_.push_back(extent.fixed());
    } else {
      add(extent.definition(), Op::Copy, register_of(extent), 0);
    }
  }
  return first;
}

int SizeProgramWriter::add(int definition, Op op, int a, int b, int fn) {
  const auto to = static_cast<int>(program_.initial_.size());
  program_.initial_.push_back(0);
  const size_t part = definition + 1;
  if (program_.parts_.size() <= part) program_.parts_.resize(part + 1);
  program_.parts_[part].push_back({op, to, a, b, fn});
  return to;
}

int SizeProgramWriter::register_of(const Extent& extent) {
  if (const auto known = registers_.find(extent); known != registers_.end()) return known->second;
  if (extent.is_fixed()) {
    program_.initial_.push_back(extent.fixed());
    return registers_[extent] = static_cast<int>(program_.initial_.size()) - 1;
  }
  // The extent is split in two, so that parts which other extents share are computed once.
  Symbols& symbols = *extent.symbols();
  const Extent::Term& last = extent.terms().back();
  const auto combined = [&](Op op, const Extent& a, const Extent& b) {
    const int left = register_of(a);
    const int right = register_of(b);
    return registers_[extent] = add(extent.definition(), op, left, right);
  };
  if (extent.constant_term() != 0)
    return combined(Op::Add, extent - extent.constant_term(), extent.constant_term());
  if (extent.terms().size() > 1) {
    const Extent term(symbols, 0, {last});
    return combined(Op::Add, extent - term, term);
  }
  if (last.coefficient != 1)
    return combined(Op::Multiply, Extent(symbols, 0, {{last.atoms, 1}}), last.coefficient);
  if (last.atoms.size() > 1) {
    return combined(Op::Multiply,
                    Extent(symbols, 0, {{{last.atoms.begin(), last.atoms.end() - 1}, 1}}),
                    Extent(symbols, 0, {{{last.atoms.back()}, 1}}));
  }
  const int number = register_of_atom(symbols, last.atoms[0]);
  return registers_[extent] = number;
}

int SizeProgramWriter::register_of_atom(const Symbols& symbols, int number) {
  const Atom& atom = symbols[number];
  if (atom.kind == Atom::Kind::Symbol) return add(atom.definition, Op::Input, atom.input, 0);
  if (atom.kind == Atom::Kind::Found) {
    program_.initial_.push_back(0);
    return static_cast<int>(program_.initial_.size()) - 1;
  }
  if (atom.kind == Atom::Kind::Computed) {
    const int first = block_of(atom.arguments);
    program_.functions_.push_back(atom.fn);
    return add(atom.definition, Op::Call, first, static_cast<int>(atom.arguments.size()),
               static_cast<int>(program_.functions_.size()) - 1);
  }
  const int a = register_of(atom.arguments[0]);
  const int b = register_of(atom.arguments[1]);
  return add(atom.definition,
             atom.kind == Atom::Kind::Quotient ? Op::Divide
             : atom.kind == Atom::Kind::Lesser ? Op::Lesser
                                               : Op::Greater,
             a, b);
}

}  // namespace headrace
