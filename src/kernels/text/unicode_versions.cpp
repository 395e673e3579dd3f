#include "kernels/text/unicode_versions.h"

#include <fmt/core.h>
#include <unicode/uchar.h>
#include <unicode/uniset.h>

#include <algorithm>
#include <array>

#include "base/fork.h"
#include "kernels/text/characters.h"

namespace headrace::kernels {
namespace {

/// ICU's mask for a general category as RE2 names it, or 0 for a script or the like.
uint32_t category_mask(const std::string& name) {
  if (name.empty() || name.size() > 2) return 0;
  const int32_t mask = u_getPropertyValueEnum(UCHAR_GENERAL_CATEGORY_MASK, name.c_str());
  // RE2's category C leaves out the unassigned characters.
  return mask == UCHAR_INVALID_CODE ? 0 : static_cast<uint32_t>(mask) & ~U_GC_CN_MASK;
}

std::string ranges_of(uint32_t mask, bool inverted) {
  const ForkDelay no_fork;  // ICU takes a lock while it builds the set.
  UErrorCode status = U_ZERO_ERROR;
  icu::UnicodeSet members;
  members.applyIntPropertyValue(UCHAR_GENERAL_CATEGORY_MASK, static_cast<int32_t>(mask), status);
  static_assert(static_cast<int>(UnicodeVersion::OfRegexes) == 150);
  if (U_ICU_VERSION_MAJOR_NUM > 73) members.retainAll(icu::UnicodeSet(u"[:Age=15.0:]", status));
  if (inverted) members.complement();
  std::string text;
  for (int32_t i = 0; i < members.getRangeCount(); ++i) {
    text +=
        fmt::format("\\x{{{:X}}}-\\x{{{:X}}}", members.getRangeStart(i), members.getRangeEnd(i));
  }
  return text;
}

/// Whether a group of flags, such as (?i) or (?si:, names the flag that ignores case.
bool may_ignore_case(std::string_view pattern) {
  for (size_t at = pattern.find("(?"); at != pattern.npos; at = pattern.find("(?", at + 1)) {
    const size_t flag = pattern.find_first_not_of("msU-", at + 2);
    if (flag != pattern.npos && pattern[flag] == 'i') return true;
  }
  return false;
}

/// The length of the escape that starts `rest`, for those in which a bracket means nothing.
size_t escape_length(std::string_view rest) {
  const auto through = [&](std::string_view end) {
    return std::min(rest.find(end, 2), rest.size() - end.size()) + end.size();
  };
  if (rest.starts_with("\\Q")) return through("\\E");
  if (rest.starts_with("\\p{") || rest.starts_with("\\P{")) return through("}");
  return rest.starts_with("\\p") || rest.starts_with("\\P") ? 3 : 2;
}

/// What stands for an escape, which is the escape itself unless it names a category.
std::string listed(std::string_view escape, bool in_class, bool ignores_case) {
  if (escape.size() < 3 || (escape[1] != 'p' && escape[1] != 'P')) return std::string(escape);
  std::string name(escape[2] == '{' ? escape.substr(3, escape.size() - 4) : escape.substr(2));
  const bool inverted = (escape[1] == 'P') != name.starts_with('^');
  if (name.starts_with('^')) name.erase(0, 1);
  const uint32_t mask = category_mask(name);
  // RE2 adds the other case before it inverts, which a list inside a class cannot express.
  if (mask == 0 || (in_class && inverted && ignores_case)) return std::string(escape);
  if (in_class) return ranges_of(mask, inverted);
  return (inverted ? "[^" : "[") + ranges_of(mask, false) + ']';
}

}  // namespace

bool is_newer(int32_t character, UnicodeVersion version) {
  constexpr int32_t kFirstRecent = 0x61D;  // Everything before it was there in Unicode 12.
  if (character < kFirstRecent) return false;
  std::array<uint8_t, U_MAX_VERSION_LENGTH> age{};
  u_charAge(character, age.data());
  return 10 * age[0] + age[1] > static_cast<int>(version);
}

void for_each_run(std::string_view text, UnicodeVersion version,
                  const std::function<void(std::string_view, bool)>& visit) {
  size_t first = 0;
  for (size_t at = 0; at < text.size();) {
    const Character next = character_at(text, at);
    if (is_newer(next.code, version)) {
      if (at > first) visit(text.substr(first, at - first), false);
      visit(text.substr(at, next.length), true);
      first = at + next.length;
    }
    at += next.length;
  }
  if (first < text.size()) visit(text.substr(first), false);
}

std::string with_categories_listed(std::string_view pattern) {
  const bool ignores_case = may_ignore_case(pattern);
  std::string result;
  bool in_class = false;
  for (std::string_view rest = pattern; !rest.empty();) {
    size_t length = 1;
    if (rest[0] == '\\') {
      length = std::min(escape_length(rest), rest.size());
    } else if (rest[0] == '[' && !in_class) {
      // A bracket that comes first in a class is a member of it.
      length += rest.substr(length).starts_with('^') ? 1 : 0;
      length += rest.substr(length).starts_with(']') ? 1 : 0;
      in_class = true;
    } else if (rest.starts_with("[:") && rest.find(":]", 2) != rest.npos) {
      length = rest.find(":]", 2) + 2;
    } else if (rest[0] == ']') {
      in_class = false;
    }
    const std::string_view part = rest.substr(0, length);
    result += rest[0] == '\\' ? listed(part, in_class, ignores_case) : std::string(part);
    rest.remove_prefix(length);
  }
  return result;
}

}  // namespace headrace::kernels
