#pragma once

// TensorFlow 2.19's libraries each know another version of Unicode, and treat the characters that
// came later as unassigned. Ours are held to the same versions, so that tokens agree.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

namespace headrace::kernels {

/// Ten times the major version, plus the minor one.
enum class UnicodeVersion : uint8_t {
  OfTensorFlowText = 121,  ///< Its normalisation and its punctuation.
  OfTensorFlow = 130,      ///< Upper and lower case.
  OfRegexes = 150,         ///< Classes such as \p{Mn}.
};

/// Whether the character was added to Unicode after `version`.
bool is_newer(int32_t character, UnicodeVersion version);

/// Cuts UTF-8 into the characters that are newer than `version` and the runs between them, and
/// gives these to `visit` in order.
void for_each_run(std::string_view text, UnicodeVersion version,
                  const std::function<void(std::string_view run, bool is_newer)>& visit);

/// A valid RE2 pattern with its general categories spelled out, so that their meaning does not
/// depend on RE2's own tables: `\p{Zl}` becomes `[\x{2028}-\x{2028}]`.
std::string with_categories_listed(std::string_view pattern);

}  // namespace headrace::kernels
