#include "kernels/text/normal_forms.h"

#include <unicode/edits.h>
#include <unicode/normalizer2.h>
#include <unicode/unistr.h>

#include <algorithm>
#include <cstring>
#include <limits>

#include "base/error.h"
#include "base/fork.h"
#include "base/text.h"
#include "kernels/text/characters.h"
#include "kernels/text/unicode_versions.h"

namespace headrace::kernels {
namespace {

/// One character can become 18, and ICU counts bytes in 32 bits.
constexpr size_t kLongestText = std::numeric_limits<int32_t>::max() / 12;

void require_success(UErrorCode status) {
  if (U_FAILURE(status) != 0) fail("cannot normalise the text: {}", u_errorName(status));
}

const icu::Normalizer2& normalizer_for(NormalForm form) {
  const ForkDelay no_fork;  // ICU takes a lock while it loads a form's tables.
  UErrorCode status = U_ZERO_ERROR;
  const icu::Normalizer2* found = nullptr;
  switch (form) {
    case NormalForm::Nfc: found = icu::Normalizer2::getNFCInstance(status); break;
    case NormalForm::Nfkc: found = icu::Normalizer2::getNFKCInstance(status); break;
    case NormalForm::Nfd: found = icu::Normalizer2::getNFDInstance(status); break;
    case NormalForm::Nfkd: found = icu::Normalizer2::getNFKDInstance(status); break;
    case NormalForm::NfkcCaseFolded: found = icu::Normalizer2::getNFKCCasefoldInstance(status);
  }
  require_success(status);
  HR_ASSERT(found != nullptr);
  return *found;
}

icu::StringPiece piece_of(std::string_view text) {
  require(text.size() <= kLongestText, "a text of {} bytes is too long to normalise", text.size());
  return {text.data(), static_cast<int32_t>(text.size())};
}

// A character that is too new has no decomposition and combines with nothing, so the runs on either
// side of it can be normalised apart.
std::string normalize_runs(std::string_view text, NormalForm form, icu::Edits* edits) {
  const icu::Normalizer2& normalizer = normalizer_for(form);
  std::string result;
  icu::StringByteSink<std::string> sink(&result, piece_of(text).size());
  UErrorCode status = U_ZERO_ERROR;
  for_each_run(text, UnicodeVersion::OfTensorFlowText, [&](std::string_view run, bool is_newer) {
    if (!is_newer) {
      normalizer.normalizeUTF8(U_EDITS_NO_RESET, piece_of(run), sink, edits, status);
      return;
    }
    result += run;
    if (edits != nullptr) edits->addUnchanged(piece_of(run).size());
  });
  require_success(status);
  return result;
}

}  // namespace

std::string normalized(std::string_view text, NormalForm form) {
  if (is_ascii(text))
    return form == NormalForm::NfkcCaseFolded ? lower_case(text) : std::string(text);
  if (form != NormalForm::Nfd && form != NormalForm::Nfkd)
    return normalize_runs(text, form, nullptr);
  std::string mended;
  icu::UnicodeString::fromUTF8(piece_of(text)).toUTF8String(mended);
  return normalize_runs(mended, form, nullptr);
}

// The map holds a 32-bit offset for each byte of the result, and one for its end.
std::string normalized(std::string_view text, NormalForm form, std::string& offsets_map) {
  icu::Edits edits;
  std::string result = normalize_runs(text, form, &edits);
  offsets_map.resize((result.size() + 1) * sizeof(int32_t));
  UErrorCode status = U_ZERO_ERROR;
  icu::Edits::Iterator changes = edits.getFineChangesIterator();
  for (size_t i = 0; i <= result.size(); ++i) {
    const int32_t source = changes.sourceIndexFromDestinationIndex(static_cast<int32_t>(i), status);
    std::memcpy(&offsets_map[i * sizeof source], &source, sizeof source);
  }
  require_success(status);
  return result;
}

int64_t source_offset(std::string_view offsets_map, int64_t offset) {
  int32_t source = 0;
  const auto count = static_cast<int64_t>(offsets_map.size() / sizeof source);
  require(count > 0, "the map of offsets did not come from NormalizeUTF8WithOffsetsMap");
  std::memcpy(&source, &offsets_map[std::clamp<int64_t>(offset, 0, count - 1) * sizeof source],
              sizeof source);
  return source;
}

}  // namespace headrace::kernels
