#pragma once

#include <functional>
#include <string>

#include "base/file.h"

namespace headrace::formats {

/// Makes `data`, which was opened as the only shard of `prefix`, and an index the checkpoint of
/// that name. Whenever the process is killed, `prefix` names the old checkpoint or the new one.
/// `index_for` gives the bytes of an index that puts every tensor in the first of so many shards.
void replace_checkpoint(const std::string& prefix, OutputFile& data,
                        const std::function<std::string(int shards)>& index_for);

}  // namespace headrace::formats
