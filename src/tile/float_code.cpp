#include "tile/float_code.h"

#include <algorithm>
#include <bit>

namespace headrace::tile::elementary {

Expr unless_rare(Expr is_rare, Expr usual, Exprs operands,
                 const std::function<Expr(const Exprs&)>& rare) {
  Builder& b = *usual.builder;
  Expr flags = is_rare;
  if (!std::has_single_bit(static_cast<unsigned>(flags.lanes()))) {
    std::vector<int> pattern(std::bit_ceil(static_cast<unsigned>(flags.lanes())));
    for (int i = 0; i < flags.lanes(); ++i) pattern[i] = i;
    flags = b.shuffle(flags, flags, std::move(pattern));
  }
  const Expr any_is_rare = b.reduce_lanes(Fn::Or, flags);
  // The operands are carried in, so that the work on them is not hoisted out.
  operands.push_back(usual);
  int depth = b.depth_of(is_rare);
  for (Expr x : operands) depth = std::max(depth, b.depth_of(x));
  Expr result;
  b.at_depth(depth, [&] {
    result = b.when(any_is_rare, operands, [&](Expr, Exprs carried) {
                carried.back() =
                    select(is_rare, rare({carried.begin(), carried.end() - 1}), carried.back());
                return carried;
              }).back();
  });
  return result;
}

}  // namespace headrace::tile::elementary
