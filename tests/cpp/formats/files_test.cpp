// Files, checkpoints and the paths that lead to models. tests/python compares them with
// TensorFlow's.

#include <sys/stat.h>

#include <cstring>
#include <numeric>
#include <random>
#include <thread>

#include "base/memory.h"
#include "base/text.h"
#include "formats/checkpoints/checkpoint.h"
#include "formats/checkpoints/crc32c.h"
#include "formats/checkpoints/slice.h"
#include "formats/checkpoints/table.h"
#include "formats/models/model_file.h"
#include "formats/proto/text_proto.h"
#include "formats/proto/wire.h"
#include "support.h"

namespace headrace::formats {
namespace {

using namespace std::string_literals;
namespace fs = std::filesystem;

Tensor counting(const Shape& shape) {
  Tensor tensor = Tensor::empty(DType::I32, shape);
  std::iota(tensor.data<int32_t>(), tensor.data<int32_t>() + tensor.size(), 0);
  return tensor;
}

TEST(Text, EscapesWhatCouldSteerATerminal) {
  EXPECT_EQ(printable("a\x1b[2J\n\xff\xc2\x9bé"), "a\\x1b[2J\\x0a\\xff\\xc2\\x9bé");
  EXPECT_LT(in_quotes(std::string(5000, 'x')).size(), 300);
}

TEST(Text, SuggestsOnlyNearMisses) {
  const std::vector<std::string> names = {"input_ids", "mask", "x"};
  EXPECT_EQ(suggestion("Input_id", names), " (did you mean \"input_ids\"?)");
  EXPECT_EQ(suggestion("maks", names), " (did you mean \"mask\"?)");
  EXPECT_EQ(suggestion("y", names), "");
  EXPECT_EQ(suggestion("labels", names), "");
}

using Files = InFolder;

TEST_F(Files, AnUnfinishedFileLeavesTheOldOneAndNoOther) {
  write("out", "old");
  OutputFile(path("out")).write(std::string(200000, 'x'));
  EXPECT_EQ(read_file(path("out")), "old");
  EXPECT_EQ(std::distance(fs::directory_iterator(path("")), {}), 1);
}

TEST_F(Files, ReplacingKeepsLinksAndPermissions) {
  chmod(write("real", "old").c_str(), 0600);
  fs::create_symlink("real", path("link"));
  write_file(path("link"), "new");
  EXPECT_TRUE(fs::is_symlink(path("link")));
  EXPECT_EQ(read_file(path("real")), "new");
  EXPECT_EQ(fs::status(path("real")).permissions(), static_cast<fs::perms>(0600));
}

TEST_F(Files, TroubleIsAnErrorThatNamesIt) {
  ASSERT_EQ(mkfifo(path("pipe").c_str(), 0600), 0);
  EXPECT_TRUE(refuses([&] { read_file(path("pipe")); }, "not a regular file"));
  EXPECT_TRUE(refuses([&] { write_file(path("no/folder"), ""); }, "No such file"));
  const InputFile file(write("shrinks", "12345678"));
  fs::resize_file(path("shrinks"), 2);
  EXPECT_TRUE(refuses([&] { file.read(0, 8); }, "truncated"));
}

TEST(Crc, MatchesItsDefinitionAtEveryLengthWithoutReadingPastTheEnd) {
  EXPECT_EQ(crc32c("123456789"), 0xE3069283U);
  std::mt19937 random(1);
  std::string bytes;
  uint32_t state = ~0U;
  for (size_t length = 1; length < 1100; ++length) {
    bytes += static_cast<char>(random());
    state ^= static_cast<uint8_t>(bytes.back());
    for (int bit = 0; bit < 8; ++bit) state = state >> 1 ^ ((state & 1) != 0 ? 0x82F63B78U : 0);
    const auto guarded = allocate_guarded(length, Guard::After);
    std::memcpy(guarded.get(), bytes.data(), length);
    ASSERT_EQ(crc32c({static_cast<char*>(guarded.get()), length}), ~state);
    const size_t cut = random() % length;
    ASSERT_EQ(crc32c_joined(crc32c(bytes.substr(0, cut)), crc32c(bytes.substr(cut)), length - cut),
              ~state);
  }
}

TEST(Table, KeepsManyBlocksAndNoticesAChangedByte) {
  Table table;
  for (int i = 0; i < 3000; ++i) table["layer/" + std::to_string(i)] = std::string(i % 400, 'v');
  std::string bytes = serialize_table(table);
  ASSERT_GT(bytes.size(), 2 << 18);
  EXPECT_EQ(parse_table(bytes), table);
  bytes[300000] ^= 1;
  EXPECT_TRUE(refuses([&] { parse_table(bytes); }, "CRC"));
}

TEST(Table, ReadsBlocksThatSnappyCompressed) {
  std::string file;
  // Gives the handle of a block of one entry, which Snappy holds as one literal.
  const auto add_block = [&](const std::string& value) {
    const std::string plain =
        "\0\1"s + static_cast<char>(value.size()) + "k" + value + "\0\0\0\0\1\0\0\0"s;
    const std::string block =
        std::string{static_cast<char>(plain.size()), static_cast<char>((plain.size() - 1) * 4)} +
        plain + "\1";
    std::string handle;
    append_varint(handle, file.size());
    append_varint(handle, block.size() - 1);
    file += block;
    append_fixed32(file, masked(crc32c(block)));
    return handle;
  };
  std::string footer = "\0\0"s + add_block(add_block("value"));
  footer.resize(40);
  EXPECT_EQ(parse_table(file + footer + "\x57\xfb\x80\x8b\x24\x75\x47\xdb"),
            (Table{{"k", "value"}}));
}

TEST(Slices, KeysAreTensorFlows) {
  EXPECT_EQ(slice_key("v", parse_slice_spec("200 2 63,100:-").slice),
            "\0v\0\1\1\2\xbf\xc0\x64\x80\x7f"s);
  EXPECT_EQ(slice_key("v", parse_slice_spec("20000 8191,8192").slice),
            "\0v\0\1\1\1\xdf\xff\xe0\x20\0"s);
  for (const char* spec : {"4", "4 0,5", "4 4 -", "4 -1,2", "4 1", "a -"}) {
    EXPECT_TRUE(refuses([&] { parse_slice_spec(spec); }, "slice")) << spec;
  }
}

using Checkpoints = InFolder;

TEST_F(Checkpoints, ASliceMaySpanPieces) {
  write_checkpoint(path("new/c"),
                   {{"v", Tensor::of<int32_t>({0, 1, 4, 5, 8, 9}, {3, 2}), "3 4 -:0,2"},
                    {"v", Tensor::of<int32_t>({2, 3}, {1, 2}), "3 4 0,1:2,2"},
                    {"v", Tensor::of<int32_t>({6, 7, 10, 11}, {2, 2}), "3 4 1,2:2,2"},
                    {"whole", counting({3, 4})},
                    {"gaps", counting({2}), "4 0,2"}});
  const CheckpointReader reader(path("new/c"));
  EXPECT_EQ(reader.entries().size(), 3);
  EXPECT_TRUE(identical(reader.read("v"), counting({3, 4})));
  for (const char* key : {"v", "whole"}) {
    EXPECT_TRUE(holds<int32_t>(reader.read(key, "3 4 0,2:1,2"), {1, 2, 5, 6}, {2, 2}));
    EXPECT_TRUE(holds<int32_t>(reader.read(key, "3 4 2,1:-"), {8, 9, 10, 11}, {1, 4}));
  }
  EXPECT_TRUE(refuses([&] { reader.read("gaps"); }, "do not cover"));
  EXPECT_TRUE(refuses([&] { reader.read("v", "3 5 -:-"); }, "expects [3, 5]"));
  EXPECT_TRUE(refuses([&] { reader.read("w"); }, R"("gaps", "v", "whole")"));
}

class TwoThreads final : public Workers {
  void parallel_for(int64_t count, double /*cycles*/, RangeFn body) override {
    const std::jthread other([&] { body(count / 2, count); });
    body(0, count / 2);
  }
};

TEST_F(Checkpoints, ALargeTensorIsCheckedAcrossThreads) {
  const Tensor large = counting({1300001});
  write_checkpoint(path("c"), {{"odd", Tensor::scalar<int8_t>(1)}, {"large", large}});
  TwoThreads workers;
  EXPECT_TRUE(identical(CheckpointReader(path("c")).read("large", "", &workers), large));

  const std::string shard = path("c.data-00000-of-00001");
  std::string bytes = read_file(shard);
  bytes[3 << 20] ^= 4;
  write_file(shard, bytes);
  EXPECT_TRUE(refuses([&] { CheckpointReader(path("c")).read("large", "", &workers); }, "CRC"));
  fs::resize_file(shard, 1000);
  EXPECT_TRUE(refuses([&] { CheckpointReader(path("c")).read("large"); }, "truncated"));
  write_file(shard, "version https://git-lfs.github.com/spec/v1\n");
  EXPECT_TRUE(refuses([&] { const CheckpointReader reader(path("c")); }, "git lfs pull"));
  fs::remove(shard);
  EXPECT_TRUE(refuses([&] { const CheckpointReader reader(path("c")); }, "c.data-00000-of-00001"));
}

class ModelFiles : public InFolder {
 protected:
  const std::string graph_ = R"(node { name: "x" op: "Placeholder" })";
  const std::string meta_ = R"(meta_info_def { tags: "serve" } graph_def {)" + graph_ + "}";
  const std::string saved_ = "saved_model_schema_version: 1 meta_graphs {" + meta_ + "}";
};

TEST_F(ModelFiles, TheBytesTellTheKindWhateverTheName) {
  const std::vector<std::tuple<std::string, Proto, ModelKind>> cases = {
      {graph_, Proto::GraphDef, ModelKind::GraphDef},
      {meta_, Proto::MetaGraph, ModelKind::MetaGraph},
      {saved_, Proto::SavedModel, ModelKind::SavedModel}};
  for (const auto& [text, type, kind] : cases) {
    for (const std::string& bytes : {"# Licence\n" + text, text_to_binary(text, type)}) {
      for (const char* name : {"saved_model.pb", "model"}) {
        const ModelFile file = identify_model(write(name, bytes));
        EXPECT_EQ(file.kind, kind);
        EXPECT_EQ(read_model(file).meta_graphs.at(0).graph.nodes.at(0).name, "x");
      }
    }
  }
}

TEST_F(ModelFiles, AServingFolderGivesItsHighestCompleteVersion) {
  for (const char* version : {"9", "0010", "2"}) write(version + "/saved_model.pbtxt"s, saved_);
  write("11/assets/unfinished", "");
  write("0010/variables/variables.index", "");
  const ModelFile file = identify_model(path(""));
  EXPECT_TRUE(file.folder.ends_with("/0010"));
  EXPECT_EQ(file.checkpoint, file.folder + "/variables/variables");
}

TEST_F(ModelFiles, OtherThingsAreNamed) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n", "Git LFS"},
      {"PK\3\4 archive/data.pkl", "PyTorch"},
      {"\x1c\0\0\0TFL3"s, "TensorFlow Lite"},
      {"\x08\x08\x12\x07tf2onnx", "ONNX"},
      {"\x1f\x8b\x08", "tar or zip archive"},
      {"\n<!DOCTYPE html>", "web page"},
      {serialize_table({}), "weights but no graph"},
      {"hello", "not a TensorFlow model"}};
  for (const auto& [bytes, words] : cases) {
    write("m/saved_model.pb", bytes);
    EXPECT_TRUE(refuses([&] { identify_model(path("m")); }, words));
  }
  EXPECT_TRUE(refuses([&] { identify_model(path("")); }, "Did you mean"));
  EXPECT_TRUE(refuses([&] { identify_model(path("m/saved_modle.pb")); }, "did you mean"));
}

TEST_F(ModelFiles, LargeTensorsAreReadFromTheFileWhereverTheyLie) {
  const Tensor large = counting({50000});
  NodeDef node{.name = "c", .op = "Const"};
  node.attrs["value"].tensors = {{DataType::of(DType::I32), large.shape(), make_constant(large)}};
  node.attrs["text"].strings = {std::string(100000, 's')};
  GraphDef graph{.nodes = {node, node}};
  graph.functions["f"] = {.name = "f", .nodes = {node}};
  write_graph_def(path("g.pb"), graph);
  const GraphDef read = read_model(identify_model(path("g.pb"))).meta_graphs.at(0).graph;
  EXPECT_TRUE(identical(read.nodes.at(1).attrs.at("value").tensors.at(0).expanded(), large));
  EXPECT_TRUE(serialize(read) == serialize(graph));

  fs::resize_file(path("g.pb"), 450000);
  EXPECT_TRUE(refuses([&] { read_model(identify_model(path("g.pb"))); }, "truncated"));
}

TEST(Tags, AreASet) {
  const SavedModel model{{{.tags = {"train", "gpu"}}, {.tags = {"serve"}}}};
  EXPECT_EQ(select_meta_graph(model, std::nullopt), 1);
  EXPECT_EQ(select_meta_graph(model, std::vector<std::string>{"gpu", "train"}), 0);
  EXPECT_TRUE(refuses([&] { select_meta_graph(model, std::vector<std::string>{"train"}); },
                      R"("train,gpu", "serve")"));
}

}  // namespace
}  // namespace headrace::formats
