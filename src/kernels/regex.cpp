#include "kernels/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <array>

#include "kernels/strings.h"

namespace headrace::kernels {
namespace {

// Rewrites the few escapes whose meaning in PCRE2 is not RE2's.
std::string from_re2(std::string_view pattern) {
  std::string result;
  bool in_class = false;
  size_t class_start = 0;  // Where a ']' is still a member.
  for (size_t i = 0; i < pattern.size();) {
    const std::string_view rest = pattern.substr(i);
    const auto through = [&](std::string_view end) {
      const size_t found = rest.find(end, 2);
      return found == std::string_view::npos ? rest : rest.substr(0, found + end.size());
    };
    std::string_view token = rest.substr(0, rest[0] == '\\' ? 2 : 1);
    if (token == "\\Q") token = through("\\E");
    if (rest.starts_with("\\p{") || rest.starts_with("\\P{")) token = through("}");
    if (in_class && rest.starts_with("[:") && through(":]").ends_with(":]")) token = through(":]");

    if (token == "\\s") {
      // A class that holds all of ASCII's spaces but the vertical tab.
      result += in_class ? R"(\t\n \f-\r)" : R"([\t\n\f\r ])";
    } else if (token == "\\S") {
      result += in_class ? R"(\x0b\S)" : R"([^\t\n\f\r ])";
    } else if (token == "\\v") {
      result += "\\x0b";
    } else if (token == "-" && in_class && i >= 2 && pattern[i - 2] == '\\' &&
               std::string_view("dDsSwW").find(pattern[i - 1]) != std::string_view::npos) {
      result += "\\-";  // After a class it cannot be a range.
    } else if (token.size() > 6 && token.ends_with('}') && token[1] != 'Q' &&
               !token.ends_with("Any}")) {
      // A longer name than a category's is a script, which PCRE2 would take with its extensions.
      const size_t name = token[3] == '^' ? 4 : 3;
      const bool script = token.size() - name > 3;
      result +=
          fmt::format("{}{}{}", token.substr(0, name), script ? "sc:" : "", token.substr(name));
    } else if (token == "[" && !in_class &&
               (rest.starts_with("[:") || rest.starts_with("[.") || rest.starts_with("[="))) {
      result += "[\\";  // PCRE2 refuses what looks like a POSIX class outside a class.
    } else {
      result += token;
    }

    if (token == "[" && !in_class) {
      in_class = true;
      class_start = i + (rest.starts_with("[^") ? 2 : 1);
    } else if (token == "]" && i != class_start) {
      in_class = false;
    }
    i += token.size();
  }
  return result;
}

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 200> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

PCRE2_SPTR units(std::string_view text) {
  return reinterpret_cast<PCRE2_SPTR>(text.empty() ? "" : text.data());
}

}  // namespace

class Regex::Search {
 public:
  Search(const Regex& regex, std::string_view text)
      : code_(static_cast<pcre2_code*>(regex.code_.get())),
        text_(text),
        data_(pcre2_match_data_create_from_pattern(code_, nullptr), pcre2_match_data_free) {
    if (!data_) throw std::bad_alloc();
  }

  bool find(size_t start) {
    const auto run = [&](uint32_t options) {
      return pcre2_match(code_, units(text_), text_.size(), start, options, data_.get(), nullptr);
    };
    int status = run(0);
    // Generated code has a small stack; the interpreter uses the heap.
    if (status == PCRE2_ERROR_JIT_STACKLIMIT) status = run(PCRE2_NO_JIT);
    if (status < 0 && status != PCRE2_ERROR_NOMATCH) {
      fail(ErrorCode::ResourceExhausted, "the regular expression is too costly on {}: {}",
           in_quotes(text_), error_text(status));
    }
    return status >= 0;
  }

  size_t groups() const { return pcre2_get_ovector_count(data_.get()); }
  size_t begin() const { return pcre2_get_ovector_pointer(data_.get())[0]; }
  size_t end() const { return pcre2_get_ovector_pointer(data_.get())[1]; }
  std::string_view group(size_t number) const {
    const PCRE2_SIZE* span = pcre2_get_ovector_pointer(data_.get()) + 2 * number;
    return span[0] == PCRE2_UNSET ? "" : text_.substr(span[0], span[1] - span[0]);
  }

 private:
  pcre2_code* code_;
  std::string_view text_;
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data_;
};

Regex::Regex(std::string_view pattern, bool whole) {
  const std::string source = from_re2(pattern);
  const uint32_t options = PCRE2_UTF | PCRE2_MATCH_INVALID_UTF | PCRE2_DOLLAR_ENDONLY |
                           PCRE2_ALT_CIRCUMFLEX | (whole ? PCRE2_ANCHORED | PCRE2_ENDANCHORED : 0);
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code = pcre2_compile(units(source), source.size(), options, &error, &offset, nullptr);
  if (code == nullptr) fail("invalid pattern {}: {}", in_quotes(pattern), error_text(error));
  code_ = std::shared_ptr<pcre2_code>(code, pcre2_code_free);
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // If it fails, the interpreter runs instead.
}

bool Regex::matches(std::string_view text) const {
  Search search(*this, text);
  // PCRE2 takes invalid bytes as the ends of a text.
  return search.find(0) && search.begin() == 0 && search.end() == text.size();
}

std::string Regex::replace(std::string_view text, std::string_view rewrite, bool all) const {
  Search search(*this, text);
  std::string result;
  size_t copied = 0;
  bool replaced = false;
  for (size_t start = 0; start <= text.size() && (all || !replaced) && search.find(start);) {
    if (replaced && search.end() == copied) {
      // An empty match straight after a match does not count.
      start = next_character(text, start);
      continue;
    }
    result += text.substr(copied, search.begin() - copied);
    for (size_t i = 0; i < rewrite.size(); ++i) {
      if (rewrite[i] != '\\') {
        result += rewrite[i];
        continue;
      }
      const char escaped = ++i < rewrite.size() ? rewrite[i] : '\0';
      const auto number = static_cast<size_t>(escaped - '0');
      // As RE2 does, leave the text alone if the rewrite names a group that is not there.
      if (number <= 9 && number >= search.groups()) return std::string(text);
      if (number > 9 && escaped != '\\') fail("invalid rewrite {}", in_quotes(rewrite));
      result += escaped == '\\' ? "\\" : search.group(number);
    }
    start = copied = search.end();
    replaced = true;
  }
  return result.append(text.substr(copied));
}

}  // namespace headrace::kernels
