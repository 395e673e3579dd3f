// JSON files, for models with one input and with several. What is written must be JSON again.

#include "formats/tensors/json.h"

#include "formats/tensors/json_value.h"
#include "target.h"

void headrace::fuzz(std::string_view bytes) {
  formats::parse_json_value(bytes);
  for (const std::vector<TensorSpec>& inputs : input_lists()) {
    may_refuse([&] {
      const NamedTensors tensors = formats::parse_json(bytes, inputs, "");
      must_accept([&] { return formats::parse_json_value(formats::serialize_json(tensors)); });
    });
  }
  formats::parse_examples(bytes);
}
