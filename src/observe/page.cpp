#include "observe/page.h"

#include <fmt/core.h>

namespace headrace::observe {
namespace {

constexpr std::string_view kStyle =
#include "observe/page/page.css.inc"
    ;
constexpr std::string_view kLibrary =
#include "observe/page/page.js.inc"
    ;

/// In JSON, '<' occurs only inside strings, where an escape keeps it from ending the element.
std::string inert(std::string_view json) {
  std::string text;
  text.reserve(json.size());
  for (char c : json) {
    if (c == '<') {
      text += "\\u003c";
    } else {
      text += c;
    }
  }
  return text;
}

}  // namespace

std::string html_page(std::string_view title, std::string_view script, std::string_view json,
                      bool is_served) {
  return fmt::format(R"(<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
      content="default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:{}">
<link rel="icon" href="data:,">
<title>{}</title>
<style>
{}</style>
<main></main>
<noscript>This report is drawn by JavaScript.</noscript>
<script type="application/json" id="data">{}</script>
<script>
{}
{}</script>
</html>
)",
                     is_served ? "; connect-src 'self'" : "", title, kStyle, inert(json), kLibrary,
                     script);
}

}  // namespace headrace::observe
