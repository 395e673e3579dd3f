#pragma once

#include <string>
#include <string_view>

namespace headrace::observe {

/// A page that needs no other file and may fetch none. `script` draws it from the global `data`,
/// which is `json` parsed, with the functions of page/page.js. Only `json` may hold users' text.
/// A page that `is_served` may ask its own server for newer data.
std::string html_page(std::string_view title, std::string_view script, std::string_view json,
                      bool is_served = false);

}  // namespace headrace::observe
