// Tensors in CSV and JSON. tests/python compares .npy and .npz files with NumPy's.

#include <cmath>

#include "base/base64.h"
#include "formats/tensors/csv.h"
#include "formats/tensors/json.h"
#include "formats/tensors/npy.h"
#include "formats/tensors/tensor_file.h"
#include "support.h"

namespace headrace::formats {
namespace {

using namespace std::string_literals;

const TensorSpec kMatrix{"x", DType::F32, Shape{-1, 3}};
const std::vector<TensorSpec> kPerson = {{"age", DType::I64, Shape{-1}},
                                         {"text", DType::String, Shape{-1, 1}},
                                         {"rate", DType::F32, Shape{-1}, "", false}};

Tensor csv(const std::string& text, const TensorSpec& input = kMatrix,
           const CsvOptions& options = {}) {
  return parse_csv(text, {&input, 1}, options).at(input.name);
}
Tensor json(const std::string& text, const TensorSpec& input = kMatrix) {
  return parse_json(text, {&input, 1}, "").at(input.name);
}

std::string utf16(const std::string& ascii) {
  std::string bytes = "\xFF\xFE";
  for (const char c : ascii) bytes += {c, '\0'};
  return bytes;
}

TEST(Csv, EveryDialectGivesTheSameNumbers) {
  for (const std::string& text : {
           "1.5,-2,3\n4,5,600"s,
           "a,b,c\r\n1.5,-2,3\r\n\r\n4,5,600\r\n"s,
           "x,y,z\r1.5,-2,3\r4,5,600\r"s,
           "\uFEFF1,5;-2;3\n;;\n4;5;6E2\n"s,
           "sep=|\n1.5|\u22122|3\n4|5|+600\n"s,
           "Report,,\n\na,b,c\n\"1.5\", -2 ,3,\n4,5,600,\n"s,
           "# a, b, c\n 1.5e+00  -2 3 \n4 5 600\n"s,
           ",0,1,2\n0,1.5,-2,3\n1,4,5,600\n"s,
           utf16("a\tb\tc\r\n1.5\t-2\t3\r\n4\t5\t600\r\n"),
       }) {
    EXPECT_TRUE(holds<float>(csv(text), {1.5, -2, 3, 4, 5, 600}, {2, 3})) << text;
  }
}

TEST(Csv, WhatIsDoubtfulIsRefusedByLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"1,oops,3\n4,5,6", R"(line 1, column 2: "oops" is not a number)"},
      {"1,2,3\n\n4,,6", "line 3, column 2: the value is missing"},
      {"#DIV/0!,2,3\n4,5,6", "line 1, column 1"},
      {"N/A\n4", "line 1, column 1"},
      {"1.5x\n4", "line 1, column 1"},
      {"1,2,3\n4,5", "line 2 has 2 values, but line 1 has 3"},
      {"1,234;2;3", "decimals or thousands"},
      {"1.234;2,5;3", "decimals or thousands"},
      {"0,1,2\n1.5,2.5,3.5", "--csv-header"},
      {"1,2,1e39", "does not fit float32"},
      {"a,b,c\n", "no rows"},
      {"1,\"2,3", "never closed"}};
  for (const auto& [text, words] : cases) EXPECT_TRUE(refuses([&] { csv(text); }, words));
  EXPECT_EQ(csv("0,1,2\n1.5,2.5,3.5", kMatrix, {.header = false}).dim(0), 2);
  EXPECT_EQ(csv("0,1,2\n1.5,2.5,3.5", kMatrix, {.header = true}).dim(0), 1);
}

TEST(Csv, TheTableTakesTheInputsRank) {
  const auto shape = [](const std::string& text, const Shape& wanted) {
    return csv(text, {"x", DType::I32, wanted}).shape();
  };
  EXPECT_EQ(shape("7", {}), Shape{});
  EXPECT_EQ(shape("7\n8", {-1}), Shape{2});
  EXPECT_EQ(shape("7,8", {-1}), Shape{2});
  EXPECT_EQ(shape("1,2,3,4\n5,6,7,8", {-1, 2, 2, 1}), (Shape{2, 2, 2, 1}));
  EXPECT_EQ(shape("1,2,3\n5,6,7", {-1, 2, 3, 1}), (Shape{1, 2, 3, 1}));
  EXPECT_EQ(shape("1,2,3\n5,6,7", {-1, 3, 2}), (Shape{2, 3}));
}

TEST(Csv, ColumnsGoToInputsByName) {
  const NamedTensors read =
      parse_csv("id, Text ,age\nq,\"a,\"\"b\"\"\nc\",9007199254740993\nr,007,2.0\n", kPerson, {});
  EXPECT_EQ(read.size(), 2);
  EXPECT_TRUE(holds<int64_t>(read.at("age"), {9007199254740993, 2}, {2}));
  EXPECT_TRUE(holds<std::string>(read.at("text"), {"a,\"b\"\nc", "007"}, {2, 1}));
  EXPECT_TRUE(refuses([] { parse_csv("age,text,rates\n1,a,2", kPerson, {}); }, R"(mean "rate")"));
  EXPECT_TRUE(refuses([] { parse_csv("age,text\n1,caf\xe9", kPerson, {}); }, "UTF-8"));
  EXPECT_TRUE(holds<int64_t>(csv("a,b\n1,2", kPerson[0], {.column = "b"}), {2}, {1}));
}

TEST(Csv, ASpaceIsTextUnlessEverySeparatorHasOne) {
  const auto text = [](const char* file) { return parse_csv(file, kPerson, {}).at("text"); };
  EXPECT_TRUE(holds<std::string>(text("age, text\n1, a\n2, \" b\""), {"a", " b"}, {2, 1}));
  EXPECT_TRUE(holds<std::string>(text("age,text\n1, a\n2,5\" disk"), {" a", "5\" disk"}, {2, 1}));
}

TEST(Csv, TextIsNeverWrittenAsAFormula) {
  EXPECT_EQ(serialize_csv({{"=a", Tensor::of<std::string>({"=1+1", "x\"y"})},
                           {"b", Tensor::of<float>({-1, 0.1F, 2, 3}, {2, 2})}}),
            "\"'=a\",\"b[0]\",\"b[1]\"\n\"'=1+1\",-1.0,0.1\n\"x\"\"y\",2.0,3.0\n");
}

TEST(Json, EveryLayoutGivesTheSameNumbers) {
  for (const std::string& text : {
           "[[1.5, -2, 1], [4, 5, Infinity]]"s,
           R"({"x:0": [[1.5, -2, true], [4, "5", "inf"]], "note": null})"s,
           R"({"signature_name": "s", "instances": [[1.5, -2, 1], [4, 5, Infinity]]})"s,
           R"({"inputs": {"x": [[1.5, -2, 1], [4, 5, Infinity]]}})"s,
           "{\"x\": [1.5, -2, 1]}\r\n{\"x\": [4, 5, Infinity]}\r\n"s,
           "\uFEFF{'x': [(1.5, -2, True), (4, 5e0, inf,),]}"s,
           utf16("[[1.5, -2, 1], [4, 5, Infinity]]"),
       }) {
    EXPECT_TRUE(holds<float>(json(text), {1.5, -2, 1, 4, 5, INFINITY}, {2, 3})) << text;
  }
}

TEST(Json, RowsMayDifferInKeysThatAreNotInputs) {
  const auto lines = [](const std::string& text) {
    return parse_tensor_file(text, "rows.jsonl", kPerson, {});
  };
  const std::string first = R"({"id": null, "age": 31, "text": ["a"]})";
  const NamedTensors read =
      lines(first + " \n\n" + R"({"text": ["b"], "age": 7, "more": {"age": []}})");
  EXPECT_TRUE(holds<int64_t>(read.at("age"), {31, 7}, {2}));
  EXPECT_TRUE(holds<std::string>(read.at("text"), {"a", "b"}, {2, 1}));
  EXPECT_TRUE(holds<std::string>(lines(first + "\n").at("text"), {"a"}, {1, 1}));

  const auto then = [&](const char* second) { return [=] { lines(first + "\n" + second); }; };
  EXPECT_TRUE(refuses(then(R"({"age": 7})"), R"(row 2 lacks "text")"));
  EXPECT_TRUE(refuses(then(R"({"age": 7, "text": ["b"], "rate": 1})"), R"(row 1 lacks "rate")"));
  EXPECT_TRUE(refuses(then(R"({"age": 7, "text": ["b"], "rates": 1})"), R"(mean "rate")"));
  EXPECT_TRUE(holds<int64_t>(
      parse_json(R"([{"n": 1}, {"age": 5, "n": 2}])", {kPerson.data(), 1}, "n").at("age"), {1, 2},
      {2}));
}

TEST(Json, IntegersAreExactOrRefused) {
  EXPECT_TRUE(holds<uint64_t>(json("18446744073709551615", {"x", DType::U64}), {UINT64_MAX}, {}));
  EXPECT_TRUE(holds<int8_t>(json("[-128, 127, 1e2]", {"x", DType::I8}), {-128, 127, 100}, {3}));
  for (const char* text : {"128", "-129", "1.5", "NaN"}) {
    EXPECT_TRUE(refuses([&] { json(text, {"x", DType::I8}); }, "does not fit int8"));
  }
  EXPECT_TRUE(refuses([] { json("-1", {"x", DType::U32}); }, "does not fit"));
  EXPECT_TRUE(refuses([] { json("2", {"x", DType::Bool}); }, "does not fit"));
}

TEST(Json, MistakesAreNamed) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[[1, 2], [3]]", "differ in length"},
      {"[[1, 2], [3, null]]", "element [1, 1]: null"},
      {"[1,\n 2 3]", "line 2"},
      {R"({"x": 1, "x": 2})", "twice"},
      {R"({"y": 1})", R"(its keys are "y", but the inputs are "x")"},
      {R"([{"x": 1}, {"y": 2}])", "row 2"},
      {std::string(100000, '['), "nests"}};
  for (const auto& [text, words] : cases) EXPECT_TRUE(refuses([&] { json(text); }, words));
}

TEST(Json, WhatItLacksIsWrittenSoThatItReadsBack) {
  for (const Tensor& tensor : {Tensor::of<std::string>({"é\n\"", "\xff\0"s}),
                               Tensor::of<float>({-INFINITY, 0.1F, -0.0F, 1e-45F}),
                               Tensor::of<std::complex<double>>({{1, -2}})}) {
    const std::string text = serialize_json({{"x", tensor}});
    const size_t start = text.find("\"values\":") + 9;
    const std::string values = text.substr(start, text.rfind("}\n}}") - start);
    EXPECT_TRUE(identical(json(values, {"x", tensor.dtype()}), tensor)) << text;
  }
  EXPECT_EQ(to_base64("fooba"), "Zm9vYmE=");
}

TEST(TensorFile, DamagedArraysAreRefused) {
  const NamedTensors tensors = {{"x", Tensor::of<float>({1, 2, 3})}};
  const auto read = [](const std::string& bytes) {
    parse_tensor_file(bytes, "f.npz", {&kMatrix, 1}, {});
  };
  for (const std::string& bytes : {serialize_npy(tensors.at("x")), serialize_npz(tensors)}) {
    read(bytes);
    for (size_t size = 0; size < bytes.size(); ++size) {
      ASSERT_TRUE(refuses([&] { read(bytes.substr(0, size)); }, "")) << size;
    }
  }
  std::string changed = serialize_npz(tensors);
  changed[100] ^= 1;
  EXPECT_TRUE(refuses([&] { read(changed); }, "CRC"));
}

TEST(TensorFile, AnyOtherFileIsOneString) {
  const TensorSpec picture{"jpeg", DType::String, Shape{-1}};
  const std::string bytes = "\xff\xd8\0,\n"s;
  EXPECT_TRUE(holds<std::string>(parse_tensor_file(bytes, "cat.jpg", {&picture, 1}, {}).at("jpeg"),
                                 {bytes}, {1}));
}

}  // namespace
}  // namespace headrace::formats
