// CSV files, for models with one input and with several.

#include "formats/tensors/csv.h"

#include "target.h"

void headrace::fuzz(std::string_view bytes) {
  for (const std::vector<TensorSpec>& inputs : input_lists()) {
    may_refuse([&] { formats::serialize_csv(formats::parse_csv(bytes, inputs, {})); });
  }
  formats::parse_csv(bytes, input_lists()[0], {.header = true, .column = "age"});
}
