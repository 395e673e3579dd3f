#pragma once

// Unicode's normal forms, as TensorFlow Text gives them.

#include <cstdint>
#include <string>
#include <string_view>

namespace headrace::kernels {

enum class NormalForm : uint8_t { Nfc, Nfkc, Nfd, Nfkd, NfkcCaseFolded };

/// Bytes that are not UTF-8 stay as they are, except in NFD and NFKD, where they become U+FFFD.
std::string normalized(std::string_view text, NormalForm form);

/// The same, and a map for `source_offset`. The map is a string so that a tensor can hold it.
std::string normalized(std::string_view text, NormalForm form, std::string& offsets_map);
/// Where a byte of the normalised text came from. An offset inside a part that was changed gives
/// the end of that part's source, and one outside the text gives the nearer end.
int64_t source_offset(std::string_view offsets_map, int64_t offset);

}  // namespace headrace::kernels
