#pragma once

// A model's signatures as its file has them, which is what the metadata calls give out.

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "formats/models/model_file.h"

namespace headrace::serve {

/// Serialised SignatureDefs by name. TensorFlow 2's `__saved_model_init_op` is among them.
using SignatureDefs = std::map<std::string, std::string>;

/// From the graph of a SavedModel that `formats::select_meta_graph` chooses for these tags.
SignatureDefs read_signature_defs(const formats::ModelFile& file,
                                  const std::optional<std::vector<std::string>>& tags);

/// What a SignatureDef says beyond a Model's inputs and outputs.
struct SignatureFacts {
  std::string method;
  /// A quantised type differs from the dtype that holds it.
  std::map<std::string, formats::DataType> output_types;
  std::set<std::string> inputs_with_defaults;
};
SignatureFacts facts_of_signature(std::string_view signature_def);

/// A SignatureDefMap, as a binary message and in the JSON form of protocol buffers.
std::string signature_map_message(const SignatureDefs& signatures);
std::string signature_map_json(const SignatureDefs& signatures);

}  // namespace headrace::serve
