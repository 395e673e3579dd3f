// The list in docs/ops.md comes from the op table. HEADRACE_UPDATE_DOCS=1 rewrites it.

#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "base/file.h"
#include "lower/op.h"

namespace headrace {
namespace {

constexpr std::string_view kMarker =
    "<!-- The rest of this page is generated from the op table. -->\n";
constexpr size_t kWidth = 100;

std::string wrapped(const std::vector<std::string>& names) {
  std::string text;
  std::string line;
  for (const std::string& name : names) {
    const std::string item = "`" + name + (&name == &names.back() ? "`" : "`,");
    if (!line.empty() && line.size() + 1 + item.size() > kWidth) {
      text += line + "\n";
      line.clear();
    }
    line += (line.empty() ? "" : " ") + item;
  }
  return text + line + "\n";
}

std::string listing() {
  std::map<std::string, std::vector<std::string>> families;
  for (const auto& [name, def] : lower::op_table().all()) families[def.family].push_back(name);
  std::string text = "\nThere are " + std::to_string(lower::op_table().all().size()) +
                     " ops. Each heading names a file in `src/lower/ops/`.\n";
  for (const auto& [family, names] : families) text += "\n### " + family + "\n\n" + wrapped(names);
  return text;
}

TEST(OpsPage, ListsTheOpTable) {
  const std::string page = read_file(HEADRACE_OPS_PAGE);
  const size_t marker = page.find(kMarker);
  ASSERT_NE(marker, std::string::npos);
  const std::string current = page.substr(0, marker + kMarker.size()) + listing();
  if (std::getenv("HEADRACE_UPDATE_DOCS") != nullptr) {  // NOLINT(concurrency-mt-unsafe)
    write_file(HEADRACE_OPS_PAGE, current);
    GTEST_SKIP() << "rewrote docs/ops.md";
  }
  EXPECT_EQ(page, current) << "run this test with HEADRACE_UPDATE_DOCS=1 to rewrite docs/ops.md";
}

}  // namespace
}  // namespace headrace
