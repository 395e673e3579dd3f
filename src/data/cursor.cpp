#include "data/cursor.h"

#include <algorithm>
#include <array>

#include "base/elements.h"
#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"

namespace headrace::data {
namespace {

struct Kind {
  std::string_view op;
  CursorPtr (*open)(const Place&);
};

constexpr auto kKinds = std::to_array<Kind>({
    {"batch", open_batch},
    {"cache", open_cache},
    {"concatenate", open_concatenate},
    {"filter", open_filter},
    {"foreign", open_foreign},
    {"group_by_window", open_group_by_window},
    {"ignore_errors", open_ignore_errors},
    {"interleave", open_interleave},
    {"map", open_map},
    {"padded_batch", open_padded_batch},
    {"prefetch", open_prefetch},
    {"range", open_range},
    {"records", open_records},
    {"repeat", open_repeat},
    {"shard", open_shard},
    {"shuffle", open_shuffle},
    {"skip", open_skip},
    {"slices", open_slices},
    {"take", open_take},
    {"tensors", open_tensors},
    {"unbatch", open_unbatch},
    {"window", open_window},
    {"zip", open_zip},
});

}  // namespace

CursorPtr open(const Place& place) {
  const auto* kind = std::ranges::find(kKinds, place.step->op, &Kind::op);
  HR_ASSERT(kind != kKinds.end());
  return kind->open(place);
}

Outcome Outcome::of(Cursor& cursor, Demand demand) {
  Outcome outcome;
  try {
    outcome.is_end = !cursor.next(outcome.element, demand);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::Cancelled) throw;
    outcome.error = std::current_exception();
  }
  return outcome;
}

bool Outcome::deliver(Element& to) {
  if (error) std::rethrow_exception(error);
  to = std::move(element);
  return !is_end;
}

const Tensor& Place::value_of(const Argument& argument) const {
  if (argument.result < 0) return argument.constant;
  HR_ASSERT(scope != nullptr);
  return scope->results.at(argument.result);
}

Tensors Place::arguments() const {
  Tensors values;
  values.reserve(step->arguments.size());
  for (const Argument& argument : step->arguments) values.push_back(value_of(argument));
  return values;
}

int64_t Place::integer(size_t index) const {
  const Tensor& value = argument(index);
  require(value.rank() == 0, "an argument of {} must be a scalar, but has shape {}", step->op,
          value.shape());
  return to_ints(value)[0];
}

CursorPtr Place::open_input(size_t index) const { return open({step->inputs.at(index), scope}); }

Tensors& Element::cut_out() {
  if (!whole) return parts;
  parts.reserve(whole->size());
  for (const Tensor& tensor : *whole) {
    const size_t row_bytes = tensor.bytes() / tensor.shape()[0];
    parts.push_back(Tensor::borrow(tensor.dtype(), subshape(tensor.shape(), 1, tensor.rank()),
                                   static_cast<std::byte*>(tensor.raw()) + row * row_bytes,
                                   tensor.owner()));
  }
  whole.reset();
  return parts;
}

std::string whence(const Element& element) {
  return element.origin ? fmt::format(" (from the file {})", printable(*element.origin)) : "";
}

}  // namespace headrace::data
