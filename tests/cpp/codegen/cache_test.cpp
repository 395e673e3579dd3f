#include "codegen/cache.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <thread>

#include "base/cache_folder.h"
#include "base/dump.h"
#include "base/error.h"
#include "base/file.h"
#include "harness.h"

namespace headrace::codegen {
namespace {

namespace fs = std::filesystem;

/// Writes a * b + c. The first two are settings, and the last is part of the structure.
tile::Kernel kernel_of(int64_t a, int64_t b, int64_t c = 0) {
  tile::Builder builder;
  const int out = builder.add_buffer(DType::I64, tile::Access::Write);
  const tile::Expr first = builder.size(a);
  builder.store(out, builder.index(0), first * builder.size(b) + builder.index(c));
  return builder.finish("dense/MatMul", 1, 0);
}

int64_t result_of(const Code& code, const tile::Kernel& kernel) {
  const Tensor result = Tensor::zeros(DType::I64, {1});
  run(code, kernel, {result});
  return *result.data<int64_t>();
}

/// Also checks what the code computes.
Code get(KernelCache& cache, int64_t a, int64_t b, int64_t c = 0, Reuse reuse = Reuse::Exact) {
  const tile::Kernel kernel = kernel_of(a, b, c);
  Workers caller;
  const Code code = cache.compile(std::array{&kernel}, reuse, caller).at(0);
  EXPECT_EQ(result_of(code, kernel), a * b + c);
  return code;
}

class Cache : public testing::Test {
 protected:
  void SetUp() override { ASSERT_NE(mkdtemp(folder.data()), nullptr); }
  void TearDown() override { fs::remove_all(folder); }
  std::vector<fs::path> files() const { return {fs::directory_iterator(folder), {}}; }
  bool is_on_disk() const {
    KernelCache fresh({.folder = folder});
    return get(fresh, 2, 3).cache_hit;
  }

  std::string folder = testing::TempDir() + "headrace-XXXXXX";
};

TEST_F(Cache, GeneralCodeReadsOnlyTheSettingsThatHaveChanged) {
  KernelCache cache({});
  const Code first = get(cache, 2, 3);
  EXPECT_FALSE(first.cache_hit);
  EXPECT_EQ(get(cache, 2, 3).fn, first.fn);
  EXPECT_FALSE(get(cache, 4, 3, 0, Reuse::General).cache_hit);
  EXPECT_TRUE(get(cache, 5, 3, 0, Reuse::General).cache_hit);
  EXPECT_EQ(get(cache, 2, 3, 0, Reuse::General).fn, first.fn);
  EXPECT_FALSE(get(cache, 5, 3).cache_hit);
  EXPECT_FALSE(get(cache, 6, 7, 0, Reuse::General).cache_hit);
  EXPECT_TRUE(get(cache, 8, 9, 0, Reuse::General).cache_hit);
  EXPECT_FALSE(get(cache, 8, 9, 1, Reuse::General).cache_hit);
}

TEST_F(Cache, EqualKernelsOfABatchAreCompiledOnce) {
  KernelCache cache({});
  const tile::Kernel a = kernel_of(2, 3);
  const tile::Kernel b = kernel_of(2, 4);
  Workers caller;
  const std::vector<Code> codes = cache.compile(std::array{&a, &b, &a}, Reuse::General, caller);
  EXPECT_EQ(codes[0].fn, codes[2].fn);
  EXPECT_FALSE(codes[0].cache_hit);
  EXPECT_TRUE(codes[2].cache_hit);
  EXPECT_EQ(result_of(codes[1], b), 8);
}

TEST_F(Cache, EvictedCodeLivesUntilItsLastUserGoes) {
  KernelCache cache({.memory_bytes = 4 * sysconf(_SC_PAGESIZE)});
  Code held = get(cache, 2, 3);
  const std::weak_ptr<const void> mapping = held.owner;
  for (int c = 1; c < 8; ++c) get(cache, 2, 3, c);
  EXPECT_TRUE(get(cache, 2, 3, 7).cache_hit);
  EXPECT_EQ(result_of(held, kernel_of(2, 3)), 6);
  held = {};
  EXPECT_TRUE(mapping.expired());
}

TEST_F(Cache, ADamagedFileIsReplaced) {
  EXPECT_FALSE(is_on_disk());
  EXPECT_TRUE(is_on_disk());
  const std::string path = files().at(0);
  const std::string good = read_file(path);
  std::string flipped = good;
  flipped[good.size() / 2] ^= 1;
  for (const std::string& bad : {flipped, good.substr(0, good.size() - 1), std::string("x")}) {
    write_file(path, bad);
    EXPECT_FALSE(is_on_disk());
    EXPECT_TRUE(is_on_disk());
  }
  fs::permissions(path, fs::perms::others_write, fs::perm_options::add);
  EXPECT_FALSE(is_on_disk());
  EXPECT_EQ(files().size(), 1);
}

TEST_F(Cache, WorksWhereItCannotWrite) {
  write_file(folder + "/file", "");
  KernelCache cache({.folder = folder + "/file/cache"});
  EXPECT_FALSE(get(cache, 2, 3).cache_hit);
  EXPECT_TRUE(get(cache, 2, 3).cache_hit);
}

TEST_F(Cache, TheFolderStaysWithinItsLimitAndKeepsOtherFiles) {
  write_file(folder + "/notes.txt", "mine");
  DiskCache disk(folder, 40 << 10);
  for (int i = 0; i < 50; ++i) disk.insert(std::to_string(i), "code");
  EXPECT_LE(files().size(), 11);
  EXPECT_GE(files().size(), 7);
  EXPECT_EQ(read_file(folder + "/notes.txt"), "mine");
}

TEST_F(Cache, AChildCompilesThoughItsParentWasCompiling) {
  KernelCache cache({});
  std::atomic<bool> stop = false;
  std::thread busy([&] {
    for (int c = 0; !stop; ++c) get(cache, 2, 3, c);
  });
  for (int i = 0; i < 4; ++i) {
    get(cache, 2, 3, i);
    const pid_t child = fork();
    if (child == 0) {
      alarm(120);
      for (int c = i; c < i + 3; ++c) get(cache, 2, 3, c);
      _exit(HasFailure() ? 1 : 0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  }
  stop = true;
  busy.join();
}

/// Sets an environment variable for a scope.
class Setting {
 public:
  Setting(const char* name, const std::string& value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value.c_str(), 1);
  }
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting() { old_ ? setenv(name_, old_->c_str(), 1) : unsetenv(name_); }

 private:
  const char* name_;
  std::optional<std::string> old_;
};

TEST_F(Cache, TheEnvironmentChoosesTheFolder) {
  const Setting home("HOME", "/home/a");
  const Setting relative("XDG_CACHE_HOME", "relative");
  const Setting unset("HEADRACE_CACHE_DIR", "");
  EXPECT_EQ(default_cache_folder(), "/home/a/.cache/headrace");
  const Setting xdg("XDG_CACHE_HOME", "/var/cache");
  EXPECT_EQ(default_cache_folder(), "/var/cache/headrace");
  const Setting chosen("HEADRACE_CACHE_DIR", "/mnt/kernels");
  EXPECT_EQ(default_cache_folder(), "/mnt/kernels");
  const Setting off("HEADRACE_CACHE_DIR", "off");
  EXPECT_EQ(default_cache_folder(), "");
}

TEST_F(Cache, DumpsFourFormsOfAKernel) {
  const Setting unset("HEADRACE_DUMP", "");
  const Setting flags("XLA_FLAGS", fmt::format("--xla_a=1 --xla_dump_to=\"{}\" --xla_b", folder));
  EXPECT_EQ(dump_folder(), folder);
  KernelCache cache({});
  get(cache, 2, 3);
  std::vector<fs::path> paths = files();
  std::sort(paths.begin(), paths.end());
  ASSERT_EQ(paths.size(), 4);
  const std::array contents = {"define void @kernel_dense_MatMul", "\177ELF", "ret",
                               "setting 1 (3)"};
  for (size_t i = 0; i < paths.size(); ++i) {
    EXPECT_TRUE(paths[i].filename().string().starts_with("kernel-dense_MatMul-")) << paths[i];
    EXPECT_NE(read_file(paths[i]).find(contents.at(i)), std::string::npos) << paths[i];
  }
}

TEST_F(Cache, NamesKernelsForPerf) {
  const Setting wanted("HEADRACE_PERF_MAP", "1");
  KernelCache cache({});
  const Code code = get(cache, 2, 3);
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  const std::string map = read_file(path);
  fs::remove(path);
  EXPECT_NE(map.find(fmt::format("{:x} ", reinterpret_cast<uintptr_t>(code.fn))),
            std::string::npos);
  EXPECT_TRUE(map.ends_with(" dense/MatMul\n")) << map;
}

TEST(InstructionSet, NamesIncludeOneDnns) {
  EXPECT_EQ(parse_isa("sse2"), Isa::Sse2);
  EXPECT_EQ(parse_isa("AVX"), Isa::Sse41);
  EXPECT_EQ(parse_isa("AVX2_VNNI"), Isa::Avx2);
  EXPECT_EQ(parse_isa("AVX512_CORE_AMX"), Isa::Avx512);
  EXPECT_EQ(parse_isa("ALL"), native_isa());
  EXPECT_EQ(parse_isa("avx3"), std::nullopt);
}

// The cap is read once, so each case needs a new process.
TEST(InstructionSet, TheEnvironmentCapsIt) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto report = [](const char* ours, const char* onednns) {
    setenv("HEADRACE_MAX_ISA", ours, 1);
    setenv("ONEDNN_MAX_CPU_ISA", onednns, 1);
    fmt::print(stderr, "{} {}", host_isa(), host_target().vector_bytes);
    _exit(0);
  };
  const std::string lowest = fmt::format("{} 16$", name_of(runnable_isas().front()));
  EXPECT_EXIT(report("sse2", "ALL"), testing::ExitedWithCode(0), "^" + lowest);
  EXPECT_EXIT(report("fast", "sse2"), testing::ExitedWithCode(0),
              "^headrace: warning: HEADRACE_MAX_ISA=\"fast\" is ignored[^\n]*\n" + lowest);
}

}  // namespace
}  // namespace headrace::codegen
