#include "kernels/text/unicode.h"

#include <unicode/locid.h>
#include <unicode/uchar.h>
#include <unicode/ucnv.h>
#include <unicode/unistr.h>
#include <unicode/uscript.h>

#include <algorithm>
#include <array>
#include <limits>

#include "kernels/text/unicode_versions.h"

namespace headrace::kernels {
namespace {

UConverter* open_converter(const std::string& encoding) {
  // ICU would take a path as the name of a file of tables.
  const bool is_name = !encoding.empty() && encoding.find_first_of("/\\") == std::string::npos;
  UErrorCode status = U_ZERO_ERROR;
  UConverter* converter = is_name ? ucnv_open(encoding.c_str(), &status) : nullptr;
  if (converter == nullptr) fail("unknown encoding {}", in_quotes(encoding));
  ucnv_setToUCallBack(converter, UCNV_TO_U_CALLBACK_STOP, nullptr, nullptr, nullptr, &status);
  return converter;
}

void require_short(std::string_view text) {
  require(text.size() <= std::numeric_limits<int32_t>::max() / 4, "the text is too long");
}

void append_big_endian(std::string& text, uint32_t unit, int bytes) {
  while (bytes-- > 0) text += static_cast<char>(unit >> (8 * bytes));
}

}  // namespace

TextDecoder::TextDecoder(const std::string& encoding, Replacement replacement)
    : converter_(open_converter(encoding), ucnv_close), replacement_(replacement) {}

void TextDecoder::decode(std::string_view text, const std::function<void(int32_t, int64_t)>& take) {
  require_short(text);
  ucnv_reset(converter_.get());
  const char* end = text.data() + text.size();
  for (const char* next = text.data(); next < end;) {
    const char* first = next;
    UErrorCode status = U_ZERO_ERROR;
    int32_t character = ucnv_getNextUChar(converter_.get(), &next, end, &status);
    if (status == U_INDEX_OUTOFBOUNDS_ERROR) return;  // Only a mark of byte order was left.
    const bool invalid = U_FAILURE(status) != 0;
    if (invalid) {
      if (replacement_.policy == Replacement::Policy::Strict) {
        fail("invalid encoding at byte {} of {}", first - text.data(), in_quotes(text));
      }
      next = std::max(next, first + 1);
    }
    if (invalid || (replacement_.of_controls && character <= 0x1F)) {
      if (replacement_.policy == Replacement::Policy::Ignore) continue;
      character = replacement_.character;
    }
    take(character, first - text.data());
  }
}

int32_t checked_character(int32_t character, const Replacement& replacement, bool old_rule) {
  if (U_IS_UNICODE_CHAR(character) ||
      (!old_rule && character > 0 && character <= UCHAR_MAX_VALUE && !U_IS_SURROGATE(character)))
    return character;
  require(replacement.policy != Replacement::Policy::Strict, "{} is not a valid code point",
          character);
  if (replacement.policy == Replacement::Policy::Replace) return replacement.character;
  return old_rule ? character : -1;
}

void append_character(std::string& text, int32_t character, Encoding encoding) {
  if (character < 0 || character > UCHAR_MAX_VALUE) return;
  if (U_IS_SURROGATE(character) && encoding == Encoding::Utf8) character = 0xFFFD;
  if (encoding == Encoding::Utf8) {
    std::array<char, U8_MAX_LENGTH> bytes{};
    size_t length = 0;
    U8_APPEND_UNSAFE(bytes, length, character);
    text.append(bytes.data(), length);
  } else if (encoding == Encoding::Utf16BigEndian && character > 0xFFFF) {
    append_big_endian(text, U16_LEAD(character), 2);
    append_big_endian(text, U16_TRAIL(character), 2);
  } else {
    append_big_endian(text, character, encoding == Encoding::Utf16BigEndian ? 2 : 4);
  }
}

std::string change_case(std::string_view text, bool upper) {
  require_short(text);
  text = text.substr(0, text.find('\0'));
  const icu::Locale& root = icu::Locale::getRoot();
  std::string result;
  for_each_run(text, UnicodeVersion::OfTensorFlow, [&](std::string_view run, bool is_newer) {
    auto wide = icu::UnicodeString::fromUTF8({run.data(), static_cast<int32_t>(run.size())});
    (is_newer ? wide : upper ? wide.toUpper(root) : wide.toLower(root)).toUTF8String(result);
  });
  return result;
}

int32_t script_of(int32_t character) {
  UErrorCode status = U_ZERO_ERROR;
  const UScriptCode script = uscript_getScript(character, &status);
  return U_FAILURE(status) != 0 ? -1 : script;
}

}  // namespace headrace::kernels
