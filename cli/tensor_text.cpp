#include "cli/tensor_text.h"

#include "base/shape.h"
#include "base/text.h"
#include "formats/tensors/element_text.h"

namespace headrace::cli {
namespace {

constexpr int64_t kMostShownInFull = 1000;
constexpr int64_t kEdge = 3;
constexpr size_t kLineWidth = 100;

class TensorPrinter {
 public:
  explicit TensorPrinter(const Tensor& tensor)
      : tensor_(tensor), strides_(strides_of(tensor.shape())) {}

  std::string text() {
    append(0, 0);
    return text_;
  }

 private:
  void separate(int axis) {
    const bool innermost = axis + 1 == tensor_.rank();
    if (innermost && text_.size() - line_start_ < kLineWidth - 16) {
      text_ += ' ';
      return;
    }
    text_ += '\n';
    line_start_ = text_.size();
    text_.append(axis + 1, ' ');
  }

  void append(int axis, int64_t offset) {
    if (axis == tensor_.rank()) {
      text_ += tensor_.dtype() == DType::String ? in_quotes(tensor_.data<std::string>()[offset])
                                                : formats::number_text(tensor_, offset);
      ++shown_;
      return;
    }
    const int64_t extent = tensor_.dim(axis);
    const bool shortened = tensor_.size() > kMostShownInFull && extent > 2 * kEdge;
    text_ += '[';
    for (int64_t i = 0; i < extent; ++i) {
      if (i > 0) separate(axis);
      // A tensor of many short axes is cut off, since none of them is shortened.
      if (shown_ >= kMostShownInFull || (shortened && i == kEdge)) {
        text_ += "...";
        i = shown_ >= kMostShownInFull ? extent : extent - kEdge - 1;
      } else {
        append(axis + 1, offset + i * strides_[axis]);
      }
    }
    text_ += ']';
  }

  const Tensor& tensor_;
  Shape strides_;
  std::string text_;
  size_t line_start_ = 0;
  int64_t shown_ = 0;
};

}  // namespace

std::string tensor_text(const Tensor& tensor) {
  if (!is_plain(tensor.dtype()) && tensor.dtype() != DType::String) return "(opaque)";
  return tensor.size() == 0 ? "[]" : TensorPrinter(tensor).text();
}

}  // namespace headrace::cli
