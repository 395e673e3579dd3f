// Constants, placeholders, ops that pass their input on, assertions and printing.

#include <algorithm>
#include <atomic>
#include <cstdio>

#include "lower/graph/functions.h"
#include "lower/graph/objects.h"
#include "lower/site.h"

namespace headrace::lower {
namespace {

Value literal(const Op& op) {
  const formats::AttrValue* attr = op.find_attr("value");
  require(attr != nullptr && !attr->tensors.empty(), "the constant has no value");
  const formats::TensorLiteral& tensor = attr->tensors[0];
  if (!tensor.stored) {
    fail(ErrorCode::Unimplemented, "constants of TensorFlow's dtype {} are not supported",
         tensor.type.code);
  }
  const Value stored = ir::constant(op.graph(), tensor.stored);
  const int64_t count = element_count(tensor.shape);
  if (stored.size() == count) return ir::reshape(stored, tensor.shape);
  const int64_t kept = std::min(stored.size(), count + 1) - 1;
  const Value rest = ir::broadcast_to(ir::slice_axis(stored, 0, kept, 1), {count - kept});
  return ir::reshape(ir::concat({ir::slice_axis(stored, 0, 0, kept), rest}, 0), tensor.shape);
}

void pass_on(const Op& op) { op.site().give({op.site().input(0)}); }
void pass_reference_on(const Op& op) { op.site().give({op.site().raw_input(0)}); }

void pass_all_on(const Op& op) {
  Items items;
  for (int i = 0; i < op.num_inputs(); ++i) items.push_back(op.site().input(i));
  op.site().give(std::move(items));
}

void ensure_shape(const Op& op) {
  const Item item = op.site().input(0);
  const formats::PartialShape wanted = op.attr_shape("shape");
  const Extents shape = item.contents ? Extents() : item.value.extents();
  const auto fits = [](int64_t declared, const Extent& own) {
    return declared < 0 || own == declared;
  };
  if (wanted && !std::ranges::equal(*wanted, shape, fits)) merged(wanted, shape.fixed());
  op.site().give({item});
}

std::string element_text(const Tensor& tensor, int64_t i) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::String) return tensor.data<std::string>()[i];
  if (!is_plain(dtype)) return "?";
  if (is_complex(dtype)) {
    const std::complex<double> z = dtype == DType::C64
                                       ? std::complex<double>(tensor.data<std::complex<float>>()[i])
                                       : tensor.data<std::complex<double>>()[i];
    return fmt::format("({:g},{:g})", z.real(), z.imag());
  }
  const Tensor one = Tensor::empty(dtype, {});
  copy_elements(one, 0, tensor, i, 1);
  if (dtype == DType::U64) return std::to_string(*one.data<uint64_t>());
  return is_float(dtype) ? fmt::format("{:g}", to_doubles(one)[0])
                         : std::to_string(to_ints(one)[0]);
}

// "[1 2 3...]" for each tensor, with at most `limit` elements unless that is negative.
std::string summary(std::span<const Tensor> tensors, int64_t limit, std::string_view separator) {
  std::string text;
  for (const Tensor& tensor : tensors) {
    const int64_t count = limit < 0 ? tensor.size() : std::min(limit, tensor.size());
    text += text.empty() ? "" : separator;
    text += '[';
    for (int64_t i = 0; i < count; ++i) text += (i > 0 ? " " : "") + element_text(tensor, i);
    text += count < tensor.size() ? "...]" : "]";
  }
  return text;
}

void assertion(const Op& op) {
  require(op[0].count() == 1, "the condition must be a scalar, but has shape {}", op[0].extents());
  const auto report = [](std::span<const Tensor> data, int64_t limit) {
    fail("assertion failed: {}", summary(data, limit, " "));
  };
  ir::check(op[0], op.inputs(1), Routine("report_assertion", report, op.attr_int("summarize", 3)));
}

void write_text(std::FILE* stream, const std::string& text) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

void print(const Op& op) {
  using Count = std::atomic<int64_t>;
  const auto run = [](std::span<const Tensor> data, std::span<Tensor>, Workers&,
                      const std::string& message, int64_t limit, int64_t most,
                      const std::shared_ptr<Count>& calls) {
    if (most < 0 || (*calls)++ < most)
      write_text(stderr, message + summary(data, limit, "") + "\n");
  };
  const Routine routine("print", run, op.attr_string("message", ""), op.attr_int("summarize", 3),
                        op.attr_int("first_n", -1), std::make_shared<Count>(0));
  ir::call(op.graph(), {routine, {}}, op.inputs(1), /*effect=*/true);
  pass_on(op);
}

void print_text(const Op& op) {
  require(op[0].type() == Type{DType::String, {}}, "the text must be a string scalar");
  const std::string stream = op.attr_string("output_stream", "stderr");
  if (stream.starts_with("file://")) {
    fail(ErrorCode::Unimplemented, "headrace does not let a graph print to a file");
  }
  const auto run = [](std::span<const Tensor> text, std::span<Tensor>, Workers&, bool to_stdout,
                      const std::string& end) {
    write_text(to_stdout ? stdout : stderr, *text[0].data<std::string>() + end);
  };
  const Routine routine("print", run, stream == "stdout", op.attr_string("end", "\n"));
  ir::call(op.graph(), {routine, {}}, {op[0]}, /*effect=*/true);
}

// Stands for a value that one branch of a gradient computes and the other does not.
Value fake_param(const Op& op) {
  Shape shape = op.attr_shape("shape").value_or(Shape{});
  for (int64_t& extent : shape) extent = std::max<int64_t>(extent, 0);
  return ir::zeros(op.graph(), {op.attr_dtype("dtype"), shape});
}

}  // namespace

void add_basic(OpTable& table) {
  table.add("Const", literal);
  table.add("HostConst", literal);
  for (const char* name : {"Placeholder", "PlaceholderV2"}) {
    table.add(name, [](const Op&) { fail("the placeholder is not fed"); });
  }
  for (const char* name : {"Identity", "PlaceholderWithDefault", "StopGradient", "PreventGradient",
                           "Snapshot", "DeepCopy", "GuaranteeConst", "Copy", "CopyHost",
                           "DebugIdentity", "DebugGradientIdentity"}) {
    table.add(name, pass_on);
  }
  table.add("RefIdentity", pass_reference_on);
  table.add("DebugGradientRefIdentity", pass_reference_on);
  table.add("IdentityN", pass_all_on);
  table.add("EnsureShape", ensure_shape);
  table.add("NoOp", [](const Op&) {});
  table.add("Assert", assertion).stateful();
  table.add("Print", print).stateful();
  table.add("PrintV2", print_text).stateful();
  table.add("FakeParam", fake_param);
  table.add("DeviceIndex", [](const Op& op) {
    return ir::integer(op.graph(), DType::I32, cpu_device_index(op.node()));
  });
}

}  // namespace headrace::lower
