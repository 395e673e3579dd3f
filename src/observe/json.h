#pragma once

// Slow to compile: only the files that write a report's JSON include this.
#include <nlohmann/json.hpp>
#include <span>
#include <string>

#include "observe/text.h"

namespace headrace::observe {

using Json = nlohmann::ordered_json;

/// Names come from files that may hold any bytes; those that are not UTF-8 are replaced.
inline std::string json_text(const Json& json, int indent = 2) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

inline Json findings_json(std::span<const Finding> findings) {
  Json list = Json::array();
  for (const Finding& finding : findings) {
    list.push_back({{"id", finding.id},
                    {"title", finding.title},
                    {"evidence", finding.evidence},
                    {"advice", finding.advice}});
  }
  return list;
}

}  // namespace headrace::observe
