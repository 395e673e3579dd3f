// Special functions. Those of one argument are compositions, so that they fuse and use vectors. The
// rest need a number of terms that depends on their arguments, and are library code.

#include "kernels/arrays/special.h"

#include <cmath>
#include <limits>
#include <numbers>

#include "lower/compose/library.h"
#include "lower/compose/special_functions.h"

namespace headrace::lower {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// Highest power first.
using Coefficients = std::vector<double>;

Value polynomial(Value x, const Coefficients& coefficients) {
  Value result = full_like(x, coefficients[0]);
  for (size_t i = 1; i < coefficients.size(); ++i) result = result * x + coefficients[i];
  return result;
}

// The recurrence moves the argument out to where the asymptotic series holds, and the reflection
// formula covers the negative half.
Value digamma(Value x) {
  const int shift = x.dtype() == DType::F64 ? 10 : 5;
  const Value z = select(x <= 0, 1 - x, x);
  Value skipped = 1 / z;
  for (int k = 1; k < shift; ++k) skipped = skipped + 1 / (z + k);
  const Value inverse = 1 / (z + shift);
  const Value tail = polynomial(inverse * inverse, {1.0 / 12, -691.0 / 32760, 1.0 / 132, -1.0 / 240,
                                                    1.0 / 252, -1.0 / 120, 1.0 / 12, 0});
  const Value positive = log(z + shift) - inverse / 2 - tail - skipped;
  const Value fraction = x - ir::map(Fn::Round, {x});
  const Value reflection = std::numbers::pi / ir::map(Fn::Tan, {fraction * std::numbers::pi});
  return select(x <= 0, select(fraction == 0, kNan, positive - reflection), positive);
}

struct Rational {
  Coefficients top;
  Coefficients bottom;
};

// Wichura's algorithm AS 241, for the centre, the tails and the far tails.
std::array<Rational, 3> normal_quantile_pieces(DType dtype) {
  if (dtype == DType::F32) {
    return {{{{59.109374720, 159.29113202, 50.434271938, 3.3871327179},
              {67.187563600, 78.757757664, 17.895169469, 1}},
             {{0.17023821103, 1.3067284816, 2.7568153900, 1.4234372777},
              {0, 0.12021132975, 0.73700164250, 1}},
             {{0.017337203997, 0.42868294337, 3.0812263860, 6.6579051150},
              {0, 0.012258202635, 0.24197894225, 1}}}};
  }
  return {
      {{{2509.0809287301226727, 33430.575583588128105, 67265.770927008700853, 45921.953931549871457,
         13731.693765509461125, 1971.5909503065514427, 133.14166789178437745,
         3.3871328727963666080},
        {5226.4952788528545610, 28729.085735721942674, 39307.895800092710610, 21213.794301586595867,
         5394.1960214247511077, 687.18700749205790830, 42.313330701600911252, 1}},
       {{7.74545014278341407640e-4, 2.27238449892691845833e-2, 0.241780725177450611770,
         1.27045825245236838258, 3.64784832476320460504, 5.76949722146069140550,
         4.63033784615654529590, 1.42343711074968357734},
        {1.05075007164441684324e-9, 5.47593808499534494600e-4, 1.51986665636164571966e-2,
         0.148103976427480074590, 0.689767334985100004550, 1.67638483018380384940,
         2.05319162663775882187, 1}},
       {{2.01033439929228813265e-7, 2.71155556874348757815e-5, 1.24266094738807843860e-3,
         2.65321895265761230930e-2, 0.296560571828504891230, 1.78482653991729133580,
         5.46378491116411436990, 6.65790464350110377720},
        {2.04426310338993978564e-15, 1.42151175831644588870e-7, 1.84631831751005468180e-5,
         7.86869131145613259100e-4, 1.48753612908506148525e-2, 0.136929880922735805310,
         0.599832206555887937690, 1}}}};
}

Value ndtri(Value p) {
  const auto [centre, tail, far_tail] = normal_quantile_pieces(p.dtype());
  const Value offset = p - 0.5;
  const Value mass = minimum(p, 1 - p);
  const Value depth = sqrt(-log(mass));
  const auto piecewise = [&](const Coefficients& inner, const Coefficients& outer,
                             const Coefficients& outermost) {
    return select(
        abs(offset) <= 0.425, polynomial(0.180625 - offset * offset, inner),
        select(depth <= 5, polynomial(depth - 1.6, outer), polynomial(depth - 5, outermost)));
  };
  const Value ratio = piecewise(centre.top, tail.top, far_tail.top) /
                      piecewise(centre.bottom, tail.bottom, far_tail.bottom);
  const Value magnitude = select(mass == 0, kInfinity, ratio);
  return select(abs(offset) <= 0.425, offset * ratio, select(offset < 0, -magnitude, magnitude));
}

// TensorFlow goes through the quantile too, and so rounds the same way near -1 and 1.
Value erfinv(Value x) { return ndtri(x * 0.5 + 0.5) * (std::numbers::sqrt2 / 2); }

auto composed(Value (*function)(Value)) {
  return [function](const Op& op) {
    require(is_float(op[0].dtype()), "expected real floats, got {}", op[0].dtype());
    return cast(function(widen(op[0])), op[0].dtype());
  };
}

/// Applies `function`, which takes a double from each of the first inputs and then a tolerance, to
/// each element.
template <class... Arguments>
auto elementwise(double (*function)(Arguments...)) {
  using Function = double (*)(Arguments...);
  constexpr int kArity = sizeof...(Arguments) - 1;
  const auto run = [](Inputs in, Outputs out, Workers& workers, Function compute,
                      double tolerance) {
    auto* results = out[0].data<double>();
    std::array<const double*, kArity> operands{};
    for (int k = 0; k < kArity; ++k) operands[k] = in[k].data<double>();
    workers.parallel_for(out[0].size(), 500, [&](int64_t begin, int64_t end) {
      std::array<double, kArity + 1> arguments{};
      arguments.back() = tolerance;
      for (int64_t i = begin; i < end; ++i) {
        if (i % 1024 == 0) workers.poll();
        for (int k = 0; k < kArity; ++k) arguments[k] = operands[k][i];
        results[i] = std::apply(compute, arguments);
      }
    });
  };
  return [run, function](const Op& op) {
    Extents shape;
    for (int i = 0; i < kArity; ++i) shape = broadcast_shapes(shape, op[i].extents());
    Values operands;
    for (int i = 0; i < kArity; ++i) {
      require(is_float(op[i].dtype()), "expected real floats, got {}", op[i].dtype());
      operands.push_back(broadcast_to(cast(op[i], DType::F64), shape));
    }
    const double tolerance = op[0].dtype() == DType::F64 ? 0x1p-53 : 0x1p-30;
    return cast(call_for(op, operands, {DType::F64, shape}, run, function, tolerance),
                op[0].dtype());
  };
}

template <int kOrder>
void add_bessel(OpTable& table) {
  const auto add = [&](const char* kind, const char* suffix, Value (*function)(Value)) {
    table.add(fmt::format("Bessel{}{}{}", kind, kOrder, suffix), composed(function));
  };
  add("I", "", [](Value x) { return bessel_i(kOrder, x, Scaling::None); });
  add("I", "e", [](Value x) { return bessel_i(kOrder, x, Scaling::Exponential); });
  add("K", "", [](Value x) { return bessel_k(kOrder, x, Scaling::None); });
  add("K", "e", [](Value x) { return bessel_k(kOrder, x, Scaling::Exponential); });
  add("J", "", [](Value x) { return bessel_j(kOrder, x); });
  add("Y", "", [](Value x) { return bessel_y(kOrder, x); });
}

}  // namespace

void add_special(OpTable& table) {
  table.add("Digamma", composed(digamma));
  table.add("Ndtri", composed(ndtri));
  table.add("Erfinv", composed(erfinv));
  table.add("Polygamma", elementwise(kernels::polygamma));
  table.add("Zeta", elementwise(kernels::zeta));
  table.add("Igamma", elementwise(kernels::igamma));
  table.add("Igammac", elementwise(kernels::igammac));
  table.add("IgammaGradA", elementwise(kernels::igamma_grad_a));
  table.add("RandomGammaGrad", elementwise(kernels::gamma_sample_grad));
  table.add("Betainc", elementwise(kernels::betainc));
  add_bessel<0>(table);
  add_bessel<1>(table);
  table.add("Dawsn", composed(dawson));
  table.add("Expint", composed(exponential_integral));
  table.add("FresnelCos", composed(fresnel_cos));
  table.add("FresnelSin", composed(fresnel_sin));
  table.add("Spence", composed(spence));
}

}  // namespace headrace::lower
