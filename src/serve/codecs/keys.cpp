#include "serve/codecs/keys.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/shape.h"
#include "base/text.h"

namespace headrace::serve {

std::optional<size_t> find_position(std::span<const TensorSpec> specs, std::string_view name) {
  // A ranking model may have a thousand inputs. They are sorted, but for the parts of sparse ones.
  size_t low = 0;
  for (size_t high = specs.size(); low < high;) {
    const size_t middle = (low + high) / 2;
    const int order = specs[middle].name.compare(name);
    if (order == 0) return middle;
    if (order < 0) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  const auto found = std::ranges::find(specs, name, &TensorSpec::name);
  return found == specs.end() ? std::nullopt : std::optional<size_t>(found - specs.begin());
}

size_t position_of(std::span<const TensorSpec> specs, std::string_view name,
                   std::string_view kind) {
  if (const std::optional<size_t> position = find_position(specs, name)) return *position;
  fail("the signature has no {0} {1}; its {0}s are {2}", kind, in_quotes(name),
       quoted_names(specs));
}

std::string quoted_names(std::span<const TensorSpec> specs) {
  std::vector<std::string> names;
  names.reserve(specs.size());
  for (const TensorSpec& spec : specs) names.push_back(spec.name);
  return quoted_list(names);
}

std::vector<size_t> chosen_outputs(std::span<const TensorSpec> outputs,
                                   std::span<const std::string> names) {
  std::vector<size_t> positions(names.empty() ? outputs.size() : 0);
  std::iota(positions.begin(), positions.end(), 0);
  for (const std::string& name : names) {
    const size_t position = position_of(outputs, name, "output");
    if (std::ranges::count(positions, position) > 0)
      fail("output {} is asked for twice", in_quotes(name));
    positions.push_back(position);
  }
  return positions;
}

int64_t claimed_bytes(const Shape& shape, int64_t element_bytes, int64_t limit) {
  auto bytes = static_cast<double>(element_bytes);
  for (const int64_t extent : shape) {
    require(extent >= 0, "its shape, {}, has a negative extent", shape);
    bytes *= static_cast<double>(std::max<int64_t>(extent, 1));
  }
  require(bytes <= static_cast<double>(limit),
          "its shape, {}, needs more than the limit of {} bytes, which --max_request_bytes sets",
          shape, limit);
  return element_count(shape) * element_bytes;
}

}  // namespace headrace::serve
