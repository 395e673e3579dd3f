#pragma once

// Users' text inside messages.

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// `text` with control characters and invalid UTF-8 as \xNN, so that it is safe on a terminal.
std::string printable(std::string_view text);
/// `printable(text)` in double quotes, with the middle of a very long one left out.
std::string in_quotes(std::string_view text);
/// `"a", "b", "c"`, or `none`. A long list ends with a count of the rest.
std::string quoted_list(std::span<const std::string> names);
/// ` (did you mean "NAME"?)` if one of `choices` is a near miss for `typed`, and otherwise empty.
std::string suggestion(std::string_view typed, std::span<const std::string> choices);

/// The length of the UTF-8 character that starts `text`, or 0 if none does.
size_t utf8_length(std::string_view text);
/// Appends a Unicode scalar value. Throws on a surrogate or a value past U+10FFFF.
void append_utf8(std::string& text, char32_t code);

/// The parts between separators: at least one, and empty ones included.
std::vector<std::string> split_text(std::string_view text, char separator);
/// `text` without the ASCII white space at its ends.
std::string_view trimmed(std::string_view text);
/// `text` with ASCII letters in lower case.
std::string lower_case(std::string_view text);

}  // namespace headrace
