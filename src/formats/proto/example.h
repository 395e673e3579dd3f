#pragma once

// tf.train.Example and SequenceExample, and lone tensors.

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/workers.h"
#include "headrace/tensor.h"

namespace headrace::formats {

/// The count of something that a record does not have.
inline constexpr int64_t kAbsent = -1;

struct FeatureKey {
  std::string name;
  DType dtype;  ///< float32, int64 or string.
  bool operator==(const FeatureKey&) const = default;
};

/// One feature of all records.
struct FeatureColumn {
  Tensor values;  ///< A vector of all of them.
  /// How many values each record has, or for a feature list each step.
  std::vector<int64_t> counts;
  /// For a feature list: how many steps each record has.
  std::vector<int64_t> steps;
};

/// Reads the features of Examples, or the context of SequenceExamples. Throws InvalidArgument if a
/// record is malformed or a feature has another type. Polls `workers` as it goes.
std::vector<FeatureColumn> read_features(std::span<const std::string> records,
                                         std::span<const FeatureKey> keys, Workers& workers);
std::vector<FeatureColumn> read_feature_lists(std::span<const std::string> records,
                                              std::span<const FeatureKey> keys, Workers& workers);

/// From and to a TensorProto.
Tensor parse_tensor(std::string_view bytes);
std::string serialize_tensor(const Tensor& tensor);

}  // namespace headrace::formats
