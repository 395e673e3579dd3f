#include "ir/fn.h"

#include <algorithm>
#include <array>

namespace headrace::ir {
namespace {

enum Domain : uint8_t {
  kBool = 1,
  kInt = 2,
  kFloat = 4,
  kComplex = 8,
  kString = 16,
  kObject = 32,
  kReal = kInt | kFloat,
  kField = kFloat | kComplex,
  kNumber = kReal | kComplex,
  kPlain = kNumber | kBool,
};

struct FnFacts {
  std::string_view name;
  int arity;
  int domain;
  int cost;
};

// In the order of Fn.
constexpr auto kFns = std::to_array<FnFacts>({
    {"neg", 1, kNumber, 1},
    {"abs", 1, kNumber, 1},
    {"floor", 1, kFloat, 1},
    {"ceil", 1, kFloat, 1},
    {"round", 1, kFloat, 1},
    {"trunc", 1, kFloat, 1},
    {"sqrt", 1, kField, 12},
    {"exp", 1, kField, 16},
    {"expm1", 1, kField, 20},
    {"log", 1, kField, 24},
    {"log1p", 1, kField, 30},
    {"sin", 1, kField, 26},
    {"cos", 1, kField, 26},
    {"tan", 1, kField, 34},
    {"asin", 1, kField, 30},
    {"acos", 1, kField, 30},
    {"atan", 1, kField, 26},
    {"sinh", 1, kField, 34},
    {"cosh", 1, kField, 28},
    {"tanh", 1, kField, 22},
    {"asinh", 1, kField, 56},
    {"acosh", 1, kField, 48},
    {"atanh", 1, kField, 42},
    {"erf", 1, kFloat, 24},
    {"erfc", 1, kFloat, 36},
    {"lgamma", 1, kFloat, 70},
    {"not", 1, kBool | kInt, 1},
    {"popcount", 1, kInt, 8},
    {"real", 1, kComplex, 1},
    {"imag", 1, kComplex, 1},
    {"cast", 1, kPlain, 1},
    {"bitcast", 1, kPlain, 0},
    {"add", 2, kNumber | kString, 1},
    {"sub", 2, kNumber, 1},
    {"mul", 2, kNumber, 1},
    {"div", 2, kNumber, 8},
    {"rem", 2, kReal, 100},
    {"pow", 2, kNumber, 70},
    {"atan2", 2, kFloat, 34},
    {"nextafter", 2, kFloat, 12},
    {"min", 2, kReal | kBool, 2},
    {"max", 2, kReal | kBool, 2},
    {"and", 2, kBool | kInt, 1},
    {"or", 2, kBool | kInt, 1},
    {"xor", 2, kBool | kInt, 1},
    {"shl", 2, kInt, 1},
    {"shr", 2, kInt, 1},
    {"complex", 2, kFloat, 1},
    {"eq", 2, kPlain | kString, 1},
    {"ne", 2, kPlain | kString, 1},
    {"lt", 2, kReal | kBool, 1},
    {"le", 2, kReal | kBool, 1},
    {"select", 3, kPlain | kString | kObject, 1},
    {"none", 0, 0, 0},
});
static_assert(kFns.size() == static_cast<size_t>(Fn::None) + 1);

const FnFacts& facts_of(Fn fn) { return kFns.at(static_cast<size_t>(fn)); }

int domain_of(DType dtype) {
  if (dtype == DType::Bool) return kBool;
  if (is_integer(dtype)) return kInt;
  if (is_float(dtype)) return kFloat;
  if (is_complex(dtype)) return kComplex;
  return dtype == DType::String ? kString : kObject;
}

}  // namespace

std::string_view name_of(Fn fn) { return facts_of(fn).name; }
int arity_of(Fn fn) { return facts_of(fn).arity; }
bool is_library_function(Fn fn) {
  using enum Fn;
  constexpr std::array kFunctions = {Exp,  Expm1, Log,    Log1p, Sin,  Cos,   Tan,      Asin,
                                     Acos, Atan,  Sinh,   Cosh,  Tanh, Asinh, Acosh,    Atanh,
                                     Erf,  Erfc,  Lgamma, Rem,   Pow,  Atan2, NextAfter};
  return std::ranges::count(kFunctions, fn) > 0;
}

bool is_rounding(Fn fn) {
  return fn == Fn::Floor || fn == Fn::Ceil || fn == Fn::Round || fn == Fn::Trunc;
}

int cost_of(Fn fn) { return facts_of(fn).cost; }

bool accepts(Fn fn, DType dtype) {
  if (fn == Fn::Complex) return dtype == DType::F32 || dtype == DType::F64;
  return (facts_of(fn).domain & domain_of(dtype)) != 0;
}

DType result_of(Fn fn, DType dtype) {
  if (fn == Fn::Eq || fn == Fn::Ne || fn == Fn::Lt || fn == Fn::Le) return DType::Bool;
  if (fn == Fn::Complex) return dtype == DType::F32 ? DType::C64 : DType::C128;
  if (is_complex(dtype) && (fn == Fn::Abs || fn == Fn::Real || fn == Fn::Imag)) {
    return dtype == DType::C64 ? DType::F32 : DType::F64;
  }
  return dtype;
}

}  // namespace headrace::ir
