#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <string>

#include "observe/log/analysis.h"
#include "observe/log/report.h"

namespace headrace::observe {
namespace {

LogSummary read(std::string_view text, size_t piece = SIZE_MAX) {
  LogReader reader;
  for (; !text.empty(); text.remove_prefix(std::min(piece, text.size())))
    reader.feed(text.substr(0, piece));
  return reader.finish();
}

std::string replaced(std::string_view text, char from, std::string_view to) {
  std::string result;
  for (const char& c : text) result += c == from ? to : std::string_view(&c, 1);
  return result;
}

std::string utf16(std::string_view text, bool little) {
  std::string result;
  for (char c : text) result += little ? std::string{c, '\0'} : std::string{'\0', c};
  return result;
}

std::vector<std::string> ids(const std::vector<Finding>& findings) {
  std::vector<std::string> list;
  list.reserve(findings.size());
  for (const Finding& finding : findings) list.push_back(finding.id);
  return list;
}

std::string product(double time, std::string_view operation = "exec",
                    std::string_view implementation = "gemm:jit") {
  return fmt::format(
      "onednn_verbose,v1,primitive,{},cpu,inner_product,{},forward_inference,src:f32::blocked:ab::"
      "f0 "
      "wei:f32::blocked:AB16b16a::f0 dst:f32::blocked:ab::f0,,,mb4ic64oc32,{}\n",
      operation, implementation, time);
}

std::string reorder(double time, std::string_view shape = "32x64") {
  return fmt::format(
      "onednn_verbose,v1,primitive,exec,cpu,reorder,jit:uni,undef,src:f32::blocked:ab::f0 "
      "dst:f32::blocked:AB16b16a::f0,,,{},{}\n",
      shape, time);
}

std::string whole_log() {
  return "Epoch 1, loss 2.5\n"
         "onednn_verbose,v1,info,oneDNN v3.9.0 (commit 12ab)\n"
         "onednn_verbose,v1,info,cpu,runtime:OpenMP,nthr:12\n"
         "onednn_verbose,v1,info,cpu,isa:Intel AVX-512 with AVX512BW, and more\n" +
         product(4, "create:cache_miss") + reorder(0.25) + product(1.5) + "step 2, 17\n" +
         product(0.125, "create:cache_hit") + product(0.5);
}

TEST(Log, ReadsEveryGeneration) {
  for (const char* line : {
           "mkldnn_verbose,exec,pooling,jit:avx,forward,fdata:nchw,alg:max,16,0.75",
           "mkldnn_verbose,exec,cpu,pooling,jit:avx,forward,src_f32::blocked:a:f0,alg:max,16,0.75",
           "mkldnn_verbose,exec,cpu,pooling,jit:avx,forward,src_f32::blocked:a:f0,,alg:max,16,0.75",
           "dnnl_verbose,exec,cpu,pooling,jit:avx,forward,src_f32::blocked:a:f0,,alg:max,16,0.75",
           "dnnl_verbose,1700000000000.5,exec,cpu,pooling,jit:avx,forward,src_f32,,alg:max,16,0.75",
           "onednn_verbose,primitive,exec,cpu,pooling,jit:avx,forward,src_f32,,alg:max,16,7.5e-1",
           "onednn_verbose,v1,17.5,primitive,exec,gpu:0,pooling,jit:avx,forward,x,,,16,0.75",
           "[rank 3] onednn_verbose,exec,cpu,pooling,jit:avx,forward,src_f32,,,16,0.75 done, 5",
           R"("onednn_verbose,exec,cpu,pooling,jit:avx,forward,src_f32,,,16,0.75\n",)",
           "onednn_verbose,exec,cpu,pooling,jit:avx,forward,src_f32 \\\n   dst_f32,\n  ,,16,0.75",
       }) {
    SCOPED_TRACE(line);
    const LogSummary log = read(line);
    ASSERT_EQ(log.entries.size(), 1);
    EXPECT_EQ(log.entries[0].primitive, "pooling");
    EXPECT_EQ(log.entries[0].implementation, "jit:avx");
    EXPECT_EQ(log.entries[0].problem, "16");
    EXPECT_EQ(log.executions.milliseconds, 0.75);
  }
}

TEST(Log, SumsUpByKindOfLine) {
  const LogSummary log = read(
      whole_log() + "onednn_verbose,v1,primitive,create:check,matmul,bad dimension,matmul.cpp:1\n" +
      "onednn_verbose,v1,graph,exec,cpu,7,conv_post_ops,conv;relu,data:NCX,in0_f32,fpm:strict,k,"
      "dnnl,9\n");
  EXPECT_EQ(log.version, "oneDNN v3.9.0");
  EXPECT_EQ(log.isa, "Intel AVX-512 with AVX512BW, and more");
  EXPECT_EQ(log.runtime, "OpenMP");
  EXPECT_EQ(log.threads, 12);
  EXPECT_EQ(log.executions.calls, 3);
  EXPECT_EQ(log.executions.milliseconds, 2.25);
  EXPECT_EQ(log.cache_misses.milliseconds, 4);
  EXPECT_EQ(log.cache_hits.milliseconds, 0.125);
  EXPECT_EQ(log.partitions.milliseconds, 9);
  EXPECT_EQ(log.messages, 1);
  EXPECT_EQ(log.unreadable, 0);
}

TEST(Log, DoesNotDependOnEncodingLineEndsOrPieces) {
  const std::string plain = whole_log();
  const std::string expected = log_json(read(plain));
  const std::string windows = replaced(plain, '\n', "\r\n");
  for (const std::string& text :
       {plain, windows, "\xEF\xBB\xBF" + windows, replaced(plain, '\n', " "),
        "\xFF\xFE" + utf16(windows, true), "\xFE\xFF" + utf16(windows, false), utf16(windows, true),
        utf16(windows, false)}) {
    for (size_t piece : {1, 7, 100, 10000})
      EXPECT_EQ(log_json(read(text, piece)), expected) << piece;
  }
}

TEST(Log, CountsLinesThatItCannotRead) {
  for (const char* line : {
           "dnnl_verbose,exec,cpu,reorder,jit:uni,undef,src_f32,,,16\n",  // Cut off after its
                                                                          // shape.
           "dnnl_verbose,exec,cpu,reorder,jit:uni,undef,src_f32,,,16,0,25\n",
           "dnnl_verbose,exec,cpu,reorder,jit:uni,undef,src_f32,,,16,nan\n",
           "dnnl_verbose,exec,cpu,reorder,jit:uni,undef,src_f32,,,16,-1\n",
           "dnnl_verbose,exec,cpu,reorder,jit:uni,undef,src_f32,,,16,1e999\n",
           "dnnl_verbose,unheard_of,cpu\n",
           "dnnl_verbose,",
       }) {
    const LogSummary log = read(line + product(2));
    EXPECT_EQ(log.unreadable, 1) << line;
    EXPECT_EQ(log.executions.milliseconds, 2) << line;
  }
}

TEST(Log, SurvivesDamage) {
  std::mt19937 random(1);
  for (int round = 0; round < 300; ++round) {
    std::string text = whole_log();
    for (int i = 0; i < 8; ++i) {
      const size_t at = random() % text.size();
      text.replace(at, random() % 6, 1, i % 2 == 0 ? ',' : static_cast<char>(random()));
    }
    ASSERT_EQ(log_json(read(text, 1 + random() % 50)), log_json(read(text)));
    ASSERT_EQ(log_text(read(text), 5).find('\x1b'), std::string::npos);
  }
}

TEST(Log, MergesShapesRatherThanGrowWithoutBound) {
  constexpr int kLines = 1500;
  LogReader reader;
  for (int i = 0; i < kLines; ++i)
    reader.feed(reorder(1, std::to_string(i) + std::string(30000, '0')));
  const LogSummary log = reader.finish();
  EXPECT_TRUE(log.merged);
  EXPECT_LT(log.entries.size(), 1000);
  EXPECT_EQ(reorders_in(log).calls, kLines);
}

TEST(LogFindings, EachHasItsCause) {
  using Ids = std::vector<std::string>;
  const auto found = [](const std::string& text) { return ids(log_findings(read(text))); };
  const std::string calls = product(10) + product(10) + product(10);
  EXPECT_EQ(found(product(1, "create:cache_miss") + reorder(1) + calls), Ids{});
  EXPECT_EQ(found(reorder(1) + product(10) + reorder(1) + product(10)), Ids{"weights-reordered"});
  EXPECT_EQ(found(reorder(1) + reorder(1) + product(10) + product(10)),
            Ids{});  // Two layers, at load.
  EXPECT_EQ(found(reorder(9, "4x64") + product(10) + reorder(9, "4x64") + product(10)),
            Ids{"reorders"});
  EXPECT_EQ(found(product(1, "exec", "ref:any")), Ids{"reference-implementation"});
  EXPECT_EQ(found(product(30, "create:cache_miss") + calls), Ids{"cache-misses"});
  EXPECT_EQ(found("onednn_verbose,info,cpu,runtime:OpenMP,nthr:1\n" + calls), Ids{"single-thread"});
}

TEST(LogFindings, KnowsAConvolutionsWeights) {
  const std::string call =
      "mkldnn_verbose,exec,reorder,jit,undef,in:f32_goihw out:f32_gOIhw8i8o,num:1,2x8x4x3x5,0.1\n"
      "mkldnn_verbose,exec,convolution,jit,forward,fsrc:nchw fwei:gOIhw8i8o,alg:direct,"
      "mb1_g2ic8oc16_ih7oh7kh3sh1_iw7ow7kw5sw1,5\n";
  EXPECT_EQ(ids(log_findings(read(call + call))), std::vector<std::string>{"weights-reordered"});
}

TEST(LogComparison, ListsTheLargestFirst) {
  const LogSummary a = read("onednn_verbose,info,cpu,isa:AVX2\n" + reorder(3) + product(1));
  const LogSummary b = read("onednn_verbose,info,cpu,isa:AMX\n" + product(2, "exec", "ref:any"));
  const LogComparison comparison = compare_logs(a, b);
  ASSERT_EQ(comparison.shapes.size(), 2);
  EXPECT_EQ(comparison.shapes[0].primitive, "reorder");
  EXPECT_EQ(comparison.shapes[0].milliseconds(), -3);
  EXPECT_EQ(comparison.shapes[1].change, "gemm:jit -> ref:any");
  EXPECT_EQ(ids(comparison.findings), (std::vector<std::string>{"largest-difference", "isa"}));
  EXPECT_TRUE(compare_logs(a, a).findings.empty());
}

}  // namespace
}  // namespace headrace::observe
