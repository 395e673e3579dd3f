#pragma once

// Protocol buffers' text format, translated to and from the binary one.

#include <optional>
#include <string>
#include <string_view>

#include "formats/proto/schema.h"

namespace headrace::formats {

/// Fields that headrace does not read are dropped. Throws DataLoss with the line and the column.
std::string text_to_binary(std::string_view text, Proto type);

/// The reverse, for a GraphDef.
std::string graph_def_text(std::string_view binary);

/// Which of SavedModel, MetaGraph and GraphDef has the field that `text` starts with.
std::optional<Proto> guess_text_type(std::string_view text);

}  // namespace headrace::formats
