#pragma once

// The function of a `map`, a `filter` or the like.

#include <optional>

#include "data/cursor.h"
#include "headrace/model.h"

namespace headrace::data {

/// It counts its calls, so each iterator needs its own.
class Function {
 public:
  /// Runs the function in TensorFlow, on the model's inputs, and gives the model's outputs.
  /// `failure` is what the model threw, or null if there is no model. `whence` belongs at the end
  /// of an error's message.
  using Deputy = std::function<Tensors(const Tensors& inputs, const Error* failure,
                                       const std::string& whence)>;

  struct Options {
    /// It takes the parts of an element, and then `captures`.
    std::optional<Model> model;
    std::vector<Argument> captures;
    /// If there is one, the model's last input is the number of the call and this. Its random ops
    /// find their places in their streams from those, so calls may run in any order.
    std::optional<uint64_t> nonce;
    /// Whether calls must run one after another.
    bool is_serial = false;
    /// How many of the model's last outputs are no results, but names of the files that it read.
    size_t file_names = 0;
    Deputy deputy;
  };

  /// One call. `run` may be left to another thread, but only the one that made it may `finish` it.
  struct Call {
    Tensors inputs;
    std::shared_ptr<const std::string> origin;
    Tensors outputs;
    std::optional<Error> failure;
  };

  explicit Function(Options options) : options_(std::move(options)) {}

  bool may_overlap() const { return options_.model && !options_.is_serial; }

  Call start(Element element, const Place& place);
  void run(Call& call, Workers& workers) const;
  Element finish(Call& call) const;
  /// All three of those.
  Element operator()(Element element, const Place& place, Workers& workers);

 private:
  Options options_;
  uint64_t calls_ = 0;
};

}  // namespace headrace::data
