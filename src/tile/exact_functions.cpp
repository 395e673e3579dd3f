// Functions whose results involve no rounding.

#include "tile/elementary.h"
#include "tile/float_code.h"

namespace headrace::tile::elementary {

// Every product below is exact while the quotient is short. Longer ones are left to libm.
Expr fmod(Expr x, Expr y) {
  Builder& b = *x.builder;
  const Expr above = b.cast(abs(x), DType::F64);
  const Expr below = b.cast(abs(y), DType::F64);
  const Expr quotient = b.apply(Fn::Trunc, {above / below});
  const Expr high = is_single(x) ? below : leading_bits(below, 26);
  Expr rest = above - quotient * high;
  if (!is_single(x)) rest = rest - quotient * (below - high);
  // The division may have rounded up to a whole number.
  rest = select(rest < 0, rest + below, rest);
  const Expr is_hard = (0x1p24 < quotient) | (below < 0x1p-900) | equals(below, kInfinity);
  return unless_rare(is_hard, flip_sign(b.cast(rest, x.dtype()), sign_bit(x)), {x, y},
                     [&](const Exprs& in) { return b.apply(Fn::Rem, in); });
}

Expr nextafter(Expr x, Expr y) {
  const Expr bits = bits_of(x);
  const Expr one = word(bits, 1);
  const Expr shrinks = equals(x < y, has_sign_bit(x));
  const Expr next =
      select(equals(bits, sign_bit(x)), sign_bit(y) | one, select(shrinks, bits - one, bits + one));
  return select((x < y) | (y < x), float_of(next), select(equals(x, y), y, x + y));
}

}  // namespace headrace::tile::elementary
