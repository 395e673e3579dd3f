// Sources, variables, control flow, elementwise ops and reductions.

#include <algorithm>

#include "base/elements.h"
#include "c/shapes/rule.h"

namespace headrace::c {
namespace {

constexpr int64_t kMostValues = 1024;
// Until this version an empty shape on a placeholder meant any shape.
constexpr int kLastVersionWithoutScalarPlaceholders = 21;

void constant(const Node& node) {
  const formats::TensorLiteral& literal = node.attr("value").tensors.at(0);
  node.set(literal.shape);
  const bool is_index = literal.type.dtype() == DType::I32 || literal.type.dtype() == DType::I64;
  if (is_index && element_count(literal.shape) <= kMostValues)
    node.output().values = to_ints(literal.expanded());
}

void declared(const Node& node) {
  const PartialShape& shape = node.attr("shape").shapes.at(0);
  const bool is_old =
      node.op() == "Variable" ||
      (node.op() == "Placeholder" && node.producer() <= kLastVersionWithoutScalarPlaceholders);
  if (!is_old || shape != Shape{}) node.set(shape);
}

void cast(const Node& node) {
  node.set(node.shape(0));
  const std::optional<DType> dtype = node.attr("DstT").types.at(0).dtype();
  const auto fits = [](int64_t n) { return n == kUnknownValue || n == static_cast<int32_t>(n); };
  const Shape& values = node.input(0).values.value();
  if (dtype == DType::I64 || (dtype == DType::I32 && std::ranges::all_of(values, fits)))
    node.output().values = values;
}

void bitcast(const Node& node) {
  Shape shape = node.known(0);
  const size_t from = size_of(node.attr("T").types.at(0).dtype().value());
  const size_t to = size_of(node.attr("type").types.at(0).dtype().value());
  if (from > to) shape.push_back(static_cast<int64_t>(from / to));
  if (from < to && !shape.empty()) shape.pop_back();
  node.set(shape);
}

// One element of the result of integer arithmetic, where it is small enough for any dtype.
int64_t computed(const std::string& op, int64_t a, int64_t b) {
  const auto is_small = [](int64_t n) { return n == static_cast<int32_t>(n); };
  if (!is_small(a) || !is_small(b)) return kUnknownValue;
  int64_t result = kUnknownValue;
  if (op == "Add" || op == "AddV2") result = a + b;
  if (op == "Sub") result = a - b;
  if (op == "Mul") result = a * b;
  if (op == "Maximum") result = std::max(a, b);
  if (op == "Minimum") result = std::min(a, b);
  if (op == "FloorMod" && b != 0) result = (a % b + b) % b;
  if (op == "FloorDiv" && b != 0) result = (a - (a % b + b) % b) / b;
  return is_small(result) ? result : kUnknownValue;
}

void binary(const Node& node) {
  if (node.has_attr("incompatible_shape_error") && !node.attr_bool("incompatible_shape_error") &&
      (!node.shape(0) || count_of(node.known(0)) < 0 || node.shape(0) != node.shape(1)))
    return;
  node.set(broadcast(node.shape(0), node.shape(1)));
  const Shape& a = node.input(0).values.value();
  const Shape& b = node.input(1).values.value();
  if (node.known(0) != node.known(1) && a.size() != 1 && b.size() != 1) return;
  Shape values(a.size() == 1 ? b.size() : a.size());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = computed(node.op(), a[i % a.size()], b[i % b.size()]);
  if (std::ranges::count(values, kUnknownValue) < std::ssize(values)) node.output().values = values;
}

void all_alike(const Node& node) {
  PartialShape shape;
  for (int i = 0; i < node.num_inputs(); ++i) shape = merged(shape, node.shape(i));
  node.set(shape);
}

void select(const Node& node) {
  PartialShape shape = merged(node.shape(1), node.shape(2));
  if (shape && node.shape(0) && node.known(0).size() > 1) shape = merged(shape, node.shape(0));
  node.set(shape);
}

// What holds for all the inputs.
void merge(const Node& node) {
  node.set(Shape{}, 1);
  Shape shape = node.known(0);
  for (int i = 1; i < node.num_inputs(); ++i) {
    if (node.known(i).size() != shape.size()) return;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] != node.known(i)[axis]) shape[axis] = -1;
    }
  }
  node.set(shape);
}

void assign(const Node& node) {
  node.set(node.attr_bool("validate_shape") ? merged(node.shape(0), node.shape(1)) : node.shape(1));
}

void reduce(const Node& node) {
  const Shape& shape = node.known(0);
  const bool keeps = node.attr_bool("keep_dims");
  if (keeps) node.set(unknown_extents(rank_of(shape)));
  std::vector<bool> is_reduced(shape.size());
  for (const int64_t axis : node.ints(1)) is_reduced[normalize_axis(axis, rank_of(shape))] = true;
  Shape result;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (keeps || !is_reduced[axis]) result.push_back(is_reduced[axis] ? 1 : shape[axis]);
  }
  node.set(result);
  if (node.op() != "Prod" || count_of(result) != 1) return;
  int64_t product = 1;
  for (const int64_t value : node.ints(0)) product = computed("Mul", product, value);
  node.output().values = {product};
}

void arg_extreme(const Node& node) {
  Shape shape = node.known(0);
  node.set(unknown_extents(std::max(rank_of(shape) - 1, 0)));
  if (shape.size() <= 1) return;
  shape.erase(shape.begin() + normalize_axis(node.integer(1), rank_of(shape)));
  node.set(shape);
}

void top_k(const Node& node) {
  Shape shape = node.known(0);
  shape.at(shape.size() - 1) = -1;
  node.set_all(shape);
  shape.back() = node.op() == "TopK" ? node.attr_int("k") : node.integer(1);
  node.set_all(shape);
}

void unsorted_segments(const Node& node) {
  const Shape& data = node.known(0);
  const int ids = rank_of(node.known(1));
  require(ids <= rank_of(data), "the segment ids have more axes than the data");
  Shape shape = joined({-1}, std::span(data).subspan(ids));
  node.set(shape);
  shape[0] = node.integer(2);
  node.set(shape);
}

void any_rows(const Node& node) {
  Shape shape = node.known(0);
  shape.at(0) = -1;
  node.set(shape);
}

}  // namespace

void add_elementwise_rules(Rules& rules) {
  rules.add("Const HostConst", constant);
  rules.add(
      "Placeholder PlaceholderV2 PlaceholderWithDefault Variable VariableV2 TemporaryVariable",
      declared);
  rules.add("VarHandleOp", [](const Node& node) {
    node.output() = {.shape = Shape{}, .held_shape = node.attr("shape").shapes.at(0)};
  });
  rules.add("ReadVariableOp", [](const Node& node) { node.set(node.input(0).held_shape); });
  rules.add("Assign", assign);
  rules.add("Identity StopGradient Snapshot PreventGradient GuaranteeConst",
            [](const Node& node) { node.output() = node.input(0); });
  rules.add("IdentityN", [](const Node& node) {
    for (int k = 0; k < node.num_outputs(); ++k) node.output(k) = node.input(k);
  });
  rules.add("Switch RefSwitch", [](const Node& node) {
    node.output(0) =
        node.output(1) = {.shape = node.shape(0), .held_shape = node.input(0).held_shape};
  });
  rules.add("Enter RefEnter", [](const Node& node) {
    node.output().held_shape = node.input(0).held_shape;
    if (node.attr_bool("is_constant")) node.set(node.shape(0));
  });
  rules.add("Merge RefMerge", merge);
  rules.add("EnsureShape", [](const Node& node) {
    node.set(merged(node.shape(0), node.attr("shape").shapes.at(0)));
  });
  rules.add("Cast", cast);
  rules.add(
      "Abs Acos Acosh AdjustContrastv2 AdjustHue AdjustSaturation Angle AsString Asin Asinh Atan "
      "Atanh BesselI0e BesselI1e Bucketize Ceil CheckNumerics Cholesky ClipByValue ComplexAbs Conj "
      "Cos "
      "Cosh Cumprod Cumsum CumulativeLogsumexp DecodeBase64 DestroyTemporaryVariable Digamma Elu "
      "EncodeBase64 Erf Erfc Erfinv Exit Exp Expm1 FFT FFT2D FFT3D FakeQuantWithMinMaxArgs "
      "FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel Floor HSVToRGB IFFT IFFT2D IFFT3D "
      "Imag "
      "Inv Invert InvertPermutation IsFinite IsInf IsNan LeakyRelu Lgamma Log Log1p LogSoftmax "
      "LogicalNot MatrixBandPart MatrixSetDiag MatrixInverse Ndtri Neg NextIteration OnesLike "
      "Print "
      "QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 Dequantize RGBToHSV "
      "RandomShuffle Real Reciprocal RefExit RefIdentity RefNextIteration RegexFullMatch "
      "RegexReplace "
      "Relu Relu6 Reverse ReverseSequence ReverseV2 Rint Roll Round Rsqrt ScatterAdd ScatterSub "
      "ScatterUpdate Selu Sigmoid Sign Sin Sinh Softmax Softplus Softsign Sqrt Square "
      "StaticRegexFullMatch StaticRegexReplace StringLength StringLower StringStrip "
      "StringToHashBucket StringToHashBucketFast StringToHashBucketStrong StringToNumber "
      "StringUpper Tan "
      "Tanh TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub "
      "TensorScatterUpdate "
      "ZerosLike ApplyAdam ApplyGradientDescent ApplyMomentum",
      [](const Node& node) { node.set(node.shape(0)); });
  rules.add(
      "Add AddV2 ApproximateEqual Atan2 BitwiseAnd BitwiseOr BitwiseXor Complex Div DivNoNan Equal "
      "FloorDiv FloorMod Greater GreaterEqual Igamma Igammac LeftShift Less LessEqual LogicalAnd "
      "LogicalOr Maximum Minimum Mod Mul MulNoNan NotEqual Polygamma Pow RealDiv RightShift "
      "SquaredDifference Sub TruncateDiv TruncateMod Xdivy Xlog1py Xlogy Zeta",
      binary);
  rules.add(
      "AccumulateNV2 AddN AssignAdd AssignSub EluGrad LeakyReluGrad ReciprocalGrad Relu6Grad "
      "ReluGrad RsqrtGrad "
      "SeluGrad SigmoidGrad SoftplusGrad SqrtGrad TanhGrad",
      all_alike);
  rules.add("Select", select);
  rules.add("SelectV2", [](const Node& node) {
    node.set(broadcast(node.shape(0), broadcast(node.shape(1), node.shape(2))));
  });
  rules.add("StringJoin", [](const Node& node) {
    PartialShape shape = Shape{};
    for (int i = 0; i < node.num_inputs(); ++i) shape = broadcast(shape, node.shape(i));
    node.set(shape);
  });
  rules.add(
      "EncodeJpeg EncodePng HashTableV2 HistogramSummary IsVariableInitialized L2Loss LoopCond "
      "LookupTableSizeV2 MergeSummary MutableDenseHashTableV2 MutableHashTableOfTensorsV2 "
      "MutableHashTableV2 ReadFile ScalarSummary SerializeTensor ShardedFilename StringFormat "
      "TensorArraySizeV3 TensorArrayScatterV3 TensorArrayWriteV3 TensorListFromTensor "
      "TensorListLength "
      "TensorListReserve TensorListSetItem VarIsInitializedOp",
      [](const Node& node) { node.set(Shape{}); });
  rules.add("All Any EuclideanNorm Max Mean Min Prod ReduceJoin Sum", reduce);
  rules.add("ArgMax ArgMin", arg_extreme);
  rules.add("TopK TopKV2", top_k);
  rules.add("UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentProd UnsortedSegmentSum",
            unsorted_segments);
  rules.add(
      "SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum SparseSegmentMean "
      "SparseSegmentSqrtN SparseSegmentSum",
      any_rows);
  rules.add(
      "BroadcastGradientArgs ListDiff NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3",
      [](const Node& node) { node.set_all(Shape{-1}); });
  rules.add("Bincount BroadcastArgs HistogramFixedWidth InTopK InTopKV2",
            [](const Node& node) { node.set(Shape{-1}); });
  rules.add("NonMaxSuppressionV4 NonMaxSuppressionV5", [](const Node& node) {
    node.set_all(Shape{-1});
    node.set(Shape{}, node.num_outputs() - 1);
  });
  rules.add("TensorArrayV3", [](const Node& node) {
    node.output() = {.shape = Shape{2}, .held_shape = node.attr("element_shape").shapes.at(0)};
    node.set(Shape{}, 1);
  });
  rules.add("TensorArrayReadV3", [](const Node& node) { node.set(node.input(0).held_shape); });
  rules.add("TensorArrayGatherV3", [](const Node& node) {
    const PartialShape element =
        merged(node.input(0).held_shape, node.attr("element_shape").shapes.at(0));
    node.set(joined(node.ranked(1, 1), element.value()));
  });
  rules.add("Bitcast", bitcast);
  rules.add("Unique UniqueWithCounts", [](const Node& node) {
    node.set_all(Shape{-1});
    node.set(node.shape(0), 1);
  });
}

}  // namespace headrace::c
