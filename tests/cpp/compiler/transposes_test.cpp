#include "agree.h"

namespace headrace::testing {
namespace {

using ir::Value;
using ir::Values;

TEST(Transposes, AgreeAtEveryEdgeAndWidth) {
  uint64_t seed = 0;
  for (DType dtype : {DType::F32, DType::F64, DType::U8, DType::F16, DType::Bool}) {
    for (const Shape& shape : {Shape{64, 72}, Shape{67, 90}, Shape{9, 500}, Shape{600, 8}}) {
      const ir::GraphPtr graph = graph_of({{dtype, shape}}, [](ir::Graph&, const Values& p) {
        return Values{ir::transpose(p[0], {1, 0})};
      });
      EXPECT_TRUE(agrees(graph, seed++, 0)) << shape[0] << " by " << shape[1];
    }
  }
}

TEST(Transposes, FuseWithOtherSteps) {
  const std::vector<ir::Type> types = {f32({3, 19, 5, 41}), f32({3, 41, 5, 19}), f32({19})};
  for (uint64_t seed = 0; seed < 3; ++seed) {
    const ir::GraphPtr graph = graph_of(types, [](ir::Graph&, const Values& p) {
      const Value turned = ir::transpose(p[0] * 2, {0, 3, 2, 1});
      const Value mirrored = ir::transpose(ir::reverse(p[0], {1}), {0, 3, 2, 1});
      return Values{turned + p[1] * p[2], ir::cast(turned - mirrored, DType::F64)};
    });
    EXPECT_TRUE(agrees(graph, seed));
  }
}

}  // namespace
}  // namespace headrace::testing
