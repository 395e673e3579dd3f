#include "serve/codecs/examples.h"

#include "base/error.h"
#include "base/shape.h"
#include "serve/codecs/keys.h"

namespace headrace::serve {

int64_t Examples::claimed_bytes(int64_t limit) const {
  require(!list.empty(), "the request has no examples");
  int64_t bytes = std::ssize(list) * std::ssize(context);
  for (const std::string& example : list) bytes += std::ssize(example);
  require(bytes <= limit,
          "the examples, each with the context, need more than the limit of {} bytes, which "
          "--max_request_bytes sets",
          limit);
  return bytes;
}

Tensor Examples::joined() const {
  Tensor tensor = Tensor::empty(DType::String, {std::ssize(list)});
  for (size_t i = 0; i < list.size(); ++i) tensor.data<std::string>()[i] = context + list[i];
  return tensor;
}

Classifications::Classifications(std::span<const TensorSpec> specs, std::span<const Tensor> outputs,
                                 int64_t examples)
    : examples_(examples) {
  for (size_t i = 0; i < specs.size(); ++i) {
    const bool has_labels = specs[i].name == "classes";
    if (!has_labels && specs[i].name != "scores") continue;
    const Tensor& output = outputs[i];
    const DType wanted = has_labels ? DType::String : DType::F32;
    require(output.dtype() == wanted && output.rank() == 2 && output.dim(0) == examples,
            R"(output "{}" is {}{}, but Classify needs {}[{}, classes])", specs[i].name,
            output.dtype(), output.shape(), wanted, examples);
    (has_labels ? labels_ : scores_) = output;
    classes_ = output.dim(1);
  }
  require(!labels_.defined() || !scores_.defined() || labels_.shape() == scores_.shape(),
          R"(output "classes" has shape {}, but "scores" has {})", labels_.shape(),
          scores_.shape());
}

std::string_view Classifications::label(int64_t example, int64_t choice) const {
  if (!labels_.defined()) return {};
  return labels_.data<std::string>()[example * classes_ + choice];
}

float Classifications::score(int64_t example, int64_t choice) const {
  return scores_.defined() ? scores_.data<float>()[example * classes_ + choice] : 0;
}

std::span<const float> regressions_in(std::span<const TensorSpec> specs,
                                      std::span<const Tensor> outputs, int64_t examples) {
  const Tensor& output = outputs[position_of(specs, "outputs", "output")];
  require(output.dtype() == DType::F32 &&
              (output.shape() == Shape{examples} || output.shape() == Shape{examples, 1}),
          R"(output "outputs" is {0}{1}, but Regress needs float32[{2}] or float32[{2}, 1])",
          output.dtype(), output.shape(), examples);
  return output.values<float>();
}

}  // namespace headrace::serve
