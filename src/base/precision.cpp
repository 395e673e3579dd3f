#include "headrace/precision.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace headrace {
namespace {

constexpr auto kNames = std::to_array<std::string_view>(
    {"original", "int8", "int8-weights", "int4-weights", "bfloat16"});

}  // namespace

std::string_view name_of(Precision precision) {
  const auto number = static_cast<size_t>(precision);
  require(number < kNames.size(), "there is no precision number {}", number);
  return kNames.at(number);
}

Precision parse_precision(std::string_view name) {
  const auto position = std::ranges::find(kNames, name) - kNames.begin();
  const std::vector<std::string> names(kNames.begin(), kNames.end());
  require(position < std::ssize(kNames), "there is no precision {}{}; the precisions are {}",
          in_quotes(name), suggestion(name, names), quoted_list(names));
  return static_cast<Precision>(position);
}

}  // namespace headrace
