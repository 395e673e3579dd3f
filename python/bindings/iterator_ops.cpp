// The ops with which a trace draws from iterators. `headrace._data.loops` puts them into the graph,
// and says what they take and give. They pass an element to the engine without a copy.

#include "pipelines.h"
#include "tensorflow.h"
#include "variables.h"

namespace headrace::python {
namespace {

using data::Tensors;

constexpr std::string_view kNext = "Data>Next";
constexpr std::string_view kAdvance = "Data>Advance";
constexpr std::string_view kUnpack = "Data>Unpack";

/// The variables are unlocked meanwhile, since a step that TensorFlow runs may use them.
std::optional<Tensors> draw(const nb::object& runner, const std::string& node,
                            const Tensor& handle) {
  const WithGil gil;
  Visit* visit = Visit::current();
  const bool paused = visit != nullptr && visit->pause();
  const nb::object source =
      runner.attr("source_of")(nb::bytes(node.data(), node.size()), to_tensorflow(handle));
  std::optional<Tensors> parts;
  if (nb::isinstance<DataIterator>(source)) {
    parts = nb::cast<DataIterator&>(source).next();
  } else if (const nb::object element = source(); !element.is_none()) {
    parts = from_tensorflow_list(element);
  }
  if (paused) visit->resume();
  return parts;
}

}  // namespace

Fallback with_iterator_ops(Fallback fallback, const nb::object& runner) {
  if (!nb::hasattr(runner, "source_of")) return fallback;
  fallback.run = [others = std::move(fallback.run), shared = share(runner)](
                     const std::string& node, const std::string& library,
                     std::span<const Tensor> inputs) -> Tensors {
    if (node.find(kUnpack) != std::string::npos) {
      return *std::static_pointer_cast<Tensors>(Fallback::unwrap(inputs[0]));
    }
    if (node.find(kAdvance) != std::string::npos) {
      std::optional<Tensors> parts;
      if (*inputs[1].data<bool>()) parts = draw(*shared, node, inputs[0]);
      const Tensor has_more = Tensor::scalar(parts.has_value());
      auto element = std::make_shared<Tensors>(std::move(parts).value_or(Tensors()));
      return {has_more, Fallback::wrap(DType::Variant, std::move(element))};
    }
    if (node.find(kNext) != std::string::npos) {
      if (std::optional<Tensors> parts = draw(*shared, node, inputs[0])) return *std::move(parts);
      throw Error(ErrorCode::OutOfRange, "End of sequence");
    }
    return others(node, library, inputs);
  };
  return fallback;
}

}  // namespace headrace::python
