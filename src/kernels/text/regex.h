#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace headrace::kernels {

/// A regular expression, run by RE2 as TensorFlow's are. Any number of threads may use one.
class Regex {
 public:
  /// Offsets in the text that was searched.
  struct Match {
    size_t group_begin;
    size_t group_end;
    size_t end;
  };

  Regex() = default;
  Regex(const Regex&) = delete;
  Regex& operator=(const Regex&) = delete;
  virtual ~Regex() = default;

  /// Why the pattern is invalid; empty if it is valid.
  virtual std::string_view error() const = 0;
  /// Whether the pattern matches all of `text`.
  virtual bool matches(std::string_view text) const = 0;
  /// Replaces the first match or all of them. In `rewrite`, \0 to \9 stand for groups.
  virtual std::string replace(std::string_view text, std::string_view rewrite, bool all) const = 0;
  /// The first match and its first group. A pattern without groups never gives one.
  virtual std::optional<Match> find(std::string_view text) const = 0;
};

/// Throws if the pattern is invalid.
std::shared_ptr<const Regex> compile_regex(std::string_view pattern);

/// The one function that the module headrace_re2.so exports. The caller owns the result.
extern "C" Regex* headrace_new_regex(std::string_view pattern);

}  // namespace headrace::kernels
