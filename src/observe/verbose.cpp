#include "observe/verbose.h"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>

#include "headrace/threads.h"
#include "observe/events.h"
#include "observe/log/record.h"
#include "observe/text.h"

namespace headrace::observe {
namespace {

struct Wanted {
  bool executions = false, creations = false, timestamps = false;
};

/// The first of headrace's and oneDNN's spellings of a variable that is set.
std::string variable(std::string_view name) {
  for (std::string_view prefix : {"HEADRACE_", "ONEDNN_", "DNNL_"}) {
    const char* value = std::getenv(fmt::format("{}{}", prefix, name).c_str());
    if (value != nullptr && *value != '\0') return lower_case(trimmed(value));
  }
  return "";
}

/// Takes oneDNN's levels and its lists of flags. Flags for what headrace has no lines for are
/// ignored.
Wanted wanted_by_environment() {
  Wanted wanted;
  for (const std::string& flag : split_text(variable("VERBOSE"), ',')) {
    const bool both =
        flag == "all" || flag == "profile" || (flag.size() == 1 && flag >= "2" && flag <= "9");
    if (flag == "0" || flag == "none") wanted = {};
    wanted.executions |= both || flag == "1" || flag == "profile_exec";
    wanted.creations |= both || flag == "profile_create";
  }
  wanted.timestamps = variable("VERBOSE_TIMESTAMP") == "1";
  return wanted;
}

std::string_view type_name(DType dtype) {
  switch (dtype) {
    case DType::Bool: return "boolean";
    case DType::I8: return "s8";
    case DType::U8: return "u8";
    case DType::I32: return "s32";
    case DType::I64: return "s64";
    case DType::F16: return "f16";
    case DType::BF16: return "bf16";
    case DType::F32: return "f32";
    case DType::F64: return "f64";
    default: return name_of(dtype);
  }
}

/// A name with none of the characters that separate fields or their parts.
std::string as_field(std::string_view name) {
  std::string field = printable(shortened(name, 200));
  std::replace_if(field.begin(), field.end(), [](char c) { return contains(", :", {&c, 1}); }, '_');
  return field;
}

std::string extents_text(const Shape& shape) {
  std::string text;
  for (int64_t extent : shape) text += fmt::format("{}{}", text.empty() ? "" : "x", extent);
  return text.empty() ? "1" : text;
}

std::string descriptor(std::string_view role, DType dtype, const Shape& shape) {
  constexpr std::string_view kAxes = "abcdefghijkl";
  return fmt::format("{}:{}::blocked:{}::f0", role, type_name(dtype),
                     kAxes.substr(0, std::max<size_t>(shape.size(), 1)));
}

class VerboseLog final : public Listener {
 public:
  VerboseLog(Wanted wanted, std::string_view isa) : wanted_(wanted), isa_(isa) {}

  void step(const runtime::StepInfoPtr& info, Interval time) override {
    if (wanted_.executions && !is_container(*info))
      write("exec", fields_of(*info), milliseconds(time));
  }
  void compiled(const runtime::StepInfoPtr& info, bool cache_hit, double seconds) override {
    if (!wanted_.creations) return;
    write(cache_hit ? "create:cache_hit" : "create:cache_miss", fields_of(*info), seconds * 1e3);
  }
  void packed(DType dtype, const Shape& shape, Interval time) override {
    if (!wanted_.executions) return;
    write("exec",
          fmt::format("reorder,{},undef,{} {},,,{}", kPacking, descriptor("src", dtype, shape),
                      descriptor("dst", dtype, shape), extents_text(shape)),
          milliseconds(time));
  }

 private:
  static double milliseconds(Interval time) {
    return 1e-6 * static_cast<double>(time.end - time.begin);
  }

  std::string fields_of(const runtime::StepInfo& info) const {
    const Shape shape = info.shapes.empty() ? Shape() : info.shapes.front();
    const bool product = info.kind == "matmul" && info.shapes.size() == 2;
    std::string descriptors = descriptor("src", info.dtype, shape) + ' ';
    std::string problem = extents_text(shape);
    if (product) {
      descriptors += descriptor("wei", info.dtype, info.shapes[1]) + ' ';
      problem += ':' + extents_text(info.shapes[1]);
    }
    std::string origin;
    if (!info.sources.empty()) {
      origin = fmt::format("node:{} op:{}", as_field(info.sources[0].node),
                           as_field(info.sources[0].op));
    }
    return fmt::format("{},{},undef,{}{},,{},{}", info.kind,
                       info.kind == "extern" ? "headrace:library" : "jit:" + isa_, descriptors,
                       descriptor("dst", info.dtype, shape), origin, problem);
  }

  void write_header() const {
    print(fmt::format(
        "onednn_verbose,v1,info,headrace v{} (commit N/A)\n"
        "onednn_verbose,v1,info,cpu,runtime:threadpool,nthr:{}\n"
        "onednn_verbose,v1,info,cpu,isa:{}\n"
        "onednn_verbose,v1,info,gpu,runtime:none\n"
        "onednn_verbose,v1,primitive,info,template:{}operation,engine,primitive,implementation,"
        "prop_kind,memory_descriptors,attributes,auxiliary,problem_desc,exec_time\n",
        HEADRACE_VERSION, threads(),
        // oneDNN's names for them, so that two logs of one machine agree.
        isa_ == "avx2"     ? "Intel AVX2"
        : isa_ == "avx512" ? "Intel AVX-512"
                           : isa_,
        wanted_.timestamps ? "timestamp," : ""));
  }

  void write(std::string_view operation, std::string_view fields, double elapsed) {
    // Not before the first line, since the program may yet set the number of threads.
    std::call_once(header_, [this] { write_header(); });
    std::string timestamp;
    if (wanted_.timestamps) {
      const std::chrono::duration<double, std::milli> now =
          std::chrono::system_clock::now().time_since_epoch();
      timestamp = fmt::format("{:.6f},", now.count() - elapsed);
    }
    print(fmt::format("onednn_verbose,v1,{}primitive,{},cpu,{},{:g}\n", timestamp, operation,
                      fields, elapsed));
  }

  /// In one piece, so that the lines of several threads do not mix. A closed output stops no model.
  static void print(const std::string& text) {
    (void)std::fwrite(text.data(), 1, text.size(), stdout);
    (void)std::fflush(stdout);
  }

  Wanted wanted_;
  std::string isa_;
  std::once_flag header_;
};

}  // namespace

void start_verbose_log(std::string_view isa) {
  static std::once_flag once;
  std::call_once(once, [&] {
    const Wanted wanted = wanted_by_environment();
    if (wanted.executions || wanted.creations) add_listener(*new VerboseLog(wanted, isa));
  });
}

}  // namespace headrace::observe
