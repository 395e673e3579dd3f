// Numbers TensorFlow's strings, for a trace that only moves them: see moved_strings.py.

#include <algorithm>
#include <numeric>

#include "base/memory.h"
#include "module.h"
#include "string_api.h"
#include "tensorflow.h"

namespace headrace::python {
namespace {

/// The strings of some eager tensors, numbered in order from 1. Number 0 is the empty string.
class StringPool {
 public:
  explicit StringPool(const nb::list& tensors) {
    for (const nb::handle eager : tensors) {
      if (!is_eager_tensor(eager) || !holds_strings(eager))
        throw nb::type_error("expected an eager tensor of strings");
      std::optional<TheirStrings> strings = read_strings(eager);
      if (!strings) {
        eager.attr("numpy")();  // This raises the error of an asynchronous op that has failed.
        throw Error(ErrorCode::Unimplemented, "TensorFlow does not show a tensor's strings");
      }
      starts_.push_back(starts_.back() + std::ssize(strings->elements));
      sources_.push_back(*std::move(strings));
    }
  }

  /// The numbers of one tensor's strings, in its shape.
  nb::object numbers(size_t position) const {
    const TheirStrings& source = sources_.at(position);
    const std::shared_ptr<void> memory =
        allocate_recycled(source.elements.size() * sizeof(int64_t));
    auto* first = static_cast<int64_t*>(memory.get());
    std::iota(first, first + source.elements.size(), starts_[position]);
    return to_tensorflow(Tensor::borrow(DType::I64, source.shape, first, memory));
  }

  /// The strings that an eager tensor of numbers stands for.
  nb::object strings(nb::handle eager) const {
    if (!is_eager_tensor(eager)) throw nb::type_error("expected an eager tensor of numbers");
    const Tensor numbers = from_tensorflow(eager);
    if (numbers.size() == 0) return to_tensorflow(Tensor::empty(DType::String, numbers.shape()));
    const auto construct = [this, all = numbers.data<int64_t>()](TheirString* to, int64_t begin,
                                                                 int64_t end) {
      copy_range(all, to, begin, end);
    };
    std::optional<TheirStrings> shared = as_run(numbers);
    std::optional<nb::object> result =
        lend_strings(shared ? *std::move(shared) : make_strings(numbers.shape(), construct));
    if (!result) throw Error(ErrorCode::Unimplemented, "TensorFlow refuses a tensor of strings");
    return *std::move(result);
  }

 private:
  /// Which tensor has a number from 1 on.
  size_t source_of(int64_t number) const {
    if (number < 1 || number >= starts_.back())
      throw Error(ErrorCode::Internal, "a trace gave the number of no string");
    return std::ranges::upper_bound(starts_, number) - starts_.begin() - 1;
  }

  void copy_range(const int64_t* numbers, TheirString* to, int64_t begin, int64_t end) const {
    // Neighbours usually come from one tensor.
    std::span<const TheirString> source;
    int64_t start = 0;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t number = numbers[i];
      if (number == 0) {
        to[i] = {};
        continue;
      }
      if (number < start || number - start >= std::ssize(source)) {
        const size_t position = source_of(number);
        source = sources_[position].elements;
        start = starts_[position];
      }
      to[i].construct(source[number - start]);
    }
  }

  /// The strings where they lie, if they follow one another in one tensor.
  std::optional<TheirStrings> as_run(const Tensor& numbers) const {
    const std::span<const int64_t> all = numbers.values<int64_t>();
    if (all[0] == 0) return std::nullopt;
    const size_t position = source_of(all[0]);
    const std::span rest = sources_[position].elements.subspan(all[0] - starts_[position]);
    if (all.size() > rest.size()) return std::nullopt;
    constexpr int64_t kPart = 256;
    for (int64_t first = 0; first < std::ssize(all); first += kPart) {
      int64_t differences = 0;
      for (int64_t i = first; i < std::min(first + kPart, std::ssize(all)); ++i)
        differences |= all[i] ^ (all[0] + i);
      if (differences != 0) return std::nullopt;
    }
    return TheirStrings{numbers.shape(), rest.first(all.size()), sources_[position].owner};
  }

  std::vector<TheirStrings> sources_;
  /// The first number of each tensor, and then the one after the last.
  Shape starts_ = {1};
};

}  // namespace

void bind_string_pool(nb::module_& module) {
  nb::class_<StringPool>(module, "StringPool")
      .def(nb::init<const nb::list&>())
      .def_static("is_available", &has_string_api)
      .def("numbers", &StringPool::numbers)
      .def("strings", &StringPool::strings);
}

}  // namespace headrace::python
