#pragma once

// Library code as a graph or a plan holds it: a name, a plain function and that function's
// attributes. Nothing is hidden in a closure, so two routines can be compared and a plan printed.
//
//   void repeat(Inputs in, Outputs out, Workers& workers, int64_t times, const std::string& glue);
//   Routine routine("Repeat", repeat, int64_t{3}, std::string("-"));

#include <concepts>
#include <memory>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "base/error.h"
#include "base/workers.h"
#include "headrace/tensor.h"

namespace headrace {

class Extent;
class Extents;

/// A value that can be compared. An extent lives only as long as its build, so a routine reads
/// sizes from the shapes of its tensors instead.
template <class T>
concept RoutineAttribute = !std::same_as<T, Extent> && !std::same_as<T, Extents> &&
                           !std::same_as<T, const char*> && std::equality_comparable<T>;

class Routine {
 public:
  using Inputs = std::span<const Tensor>;
  using Outputs = std::span<Tensor>;

  /// `function` is a function, or a lambda that captures nothing. It has one of three forms:
  ///
  ///   void(Inputs, Outputs, Workers&, attributes...)        fills outputs of known shapes
  ///   std::vector<Tensor>(Inputs, Workers&, attributes...)  allocates its outputs
  ///   void(Inputs, attributes...)                           reports a failed check by throwing
  ///
  /// It must not write to an input, nor keep one without cloning it.
  template <class Function, RoutineAttribute... Attributes>
    requires requires(Function function) { +function; }
  Routine(std::string name, Function function, Attributes... attributes)
      : name_(std::move(name)),
        code_(std::make_shared<Bound<decltype(+function), Attributes...>>(
            +function, std::move(attributes)...)) {}

  const std::string& name() const { return name_; }
  /// Whether `run` replaces its outputs, which may then arrive undefined.
  bool allocates() const { return code_->allocates(); }
  void run(Inputs inputs, Outputs outputs, Workers& workers) const {
    code_->run(inputs, outputs, workers);
  }
  /// For a routine that allocates: all that it gives.
  std::vector<Tensor> results(Inputs inputs, Workers& workers) const {
    return code_->results(inputs, workers);
  }
  /// "Repeat(3, -)", with "?" for an attribute that has no text.
  std::string text() const { return name_ + '(' + code_->attributes_text() + ')'; }
  bool operator==(const Routine& other) const {
    return name_ == other.name_ && (code_ == other.code_ || code_->equals(*other.code_));
  }

 private:
  class Code {
   public:
    Code() = default;
    Code(const Code&) = delete;
    Code& operator=(const Code&) = delete;
    virtual ~Code() = default;
    virtual bool allocates() const = 0;
    virtual void run(Inputs inputs, Outputs outputs, Workers& workers) const = 0;
    virtual std::vector<Tensor> results(Inputs inputs, Workers& workers) const = 0;
    virtual std::string attributes_text() const = 0;
    virtual bool equals(const Code& other) const = 0;
  };

  template <class Function, class... Attributes>
  class Bound final : public Code {
   public:
    explicit Bound(Function function, Attributes... attributes)
        : function_(function), attributes_(std::move(attributes)...) {}

    bool allocates() const override { return kAllocates; }
    void run(Inputs inputs, Outputs outputs, Workers& workers) const override {
      if constexpr (kAllocates) {
        std::vector<Tensor> made = results(inputs, workers);
        HR_ASSERT(made.size() == outputs.size());
        for (size_t i = 0; i < made.size(); ++i) outputs[i] = std::move(made[i]);
      } else if constexpr (std::invocable<Function, Inputs, const Attributes&...>) {
        call(inputs);
      } else {
        call(inputs, outputs, workers);
      }
    }
    std::vector<Tensor> results(Inputs inputs, Workers& workers) const override {
      HR_ASSERT(kAllocates);
      if constexpr (kAllocates) return call(inputs, workers);
      return {};
    }
    std::string attributes_text() const override {
      std::string text;
      std::apply([&](const auto&... each) { (append(text, each), ...); }, attributes_);
      return text;
    }
    bool equals(const Code& other) const override {
      const auto* same = dynamic_cast<const Bound*>(&other);
      return same != nullptr && function_ == same->function_ && attributes_ == same->attributes_;
    }

   private:
    static constexpr bool kAllocates =
        std::invocable<Function, Inputs, Workers&, const Attributes&...>;

    template <class... Leading>
    auto call(Leading&... leading) const {
      return std::apply([&](const auto&... each) { return function_(leading..., each...); },
                        attributes_);
    }

    Function function_;
    std::tuple<Attributes...> attributes_;
  };

  template <class T>
  static void append(std::string& text, const T& attribute) {
    if (!text.empty()) text += ", ";
    if constexpr (std::is_enum_v<T>) {
      text += std::to_string(static_cast<int64_t>(attribute));
    } else if constexpr (std::is_arithmetic_v<T>) {
      text += std::to_string(attribute);
    } else if constexpr (std::same_as<T, std::string>) {
      text += attribute;
    } else {
      text += '?';
    }
  }

  std::string name_;
  std::shared_ptr<const Code> code_;
};

}  // namespace headrace
