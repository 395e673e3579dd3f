#include "kernels/tokenizers/pieces.h"

#include <algorithm>
#include <numeric>

#include "kernels/results.h"

namespace headrace::kernels {

// Rows are cut in blocks, so that a row of one short word costs no allocation of its own.
RaggedPieces cut_rows(int64_t count, double cycles, Workers& workers, const CutRow& cut) {
  constexpr double kCyclesPerBlock = 1e5;
  const auto block_rows = std::max<int64_t>(1, static_cast<int64_t>(kCyclesPerBlock / cycles));
  std::vector<Pieces> blocks(ceil_div(count, block_rows));
  Shape splits(count + 1);
  const double block_cycles = cycles * static_cast<double>(std::min(block_rows, count));
  workers.parallel_for(std::ssize(blocks), block_cycles, [&](int64_t first, int64_t end) {
    Pacer pacer(workers);
    for (int64_t row = first * block_rows; row < std::min(count, end * block_rows); ++row) {
      Pieces& pieces = blocks[row / block_rows];
      const int64_t before = std::ssize(pieces);
      pacer.advance();
      cut(row, pieces, pacer);
      splits[row + 1] = std::ssize(pieces) - before;
    }
  });
  std::partial_sum(splits.begin(), splits.end(), splits.begin());

  const int64_t total = splits.back();
  RaggedPieces result{empty_result(DType::String, {total}), empty_result(DType::I64, {total}),
                      empty_result(DType::I64, {total}), empty_result(DType::I64, {total}),
                      std::move(splits)};
  auto* texts = result.texts.data<std::string>();
  auto* ids = result.ids.data<int64_t>();
  auto* begins = result.begins.data<int64_t>();
  auto* ends = result.ends.data<int64_t>();
  const double moving = 20.0 * static_cast<double>(total) / static_cast<double>(blocks.size() + 1);
  workers.parallel_for(std::ssize(blocks), moving, [&](int64_t first, int64_t end) {
    int64_t at = result.splits[first * block_rows];
    for (Pieces& block : std::span(blocks).subspan(first, end - first)) {
      for (Piece& piece : block) {
        texts[at] = std::move(piece.text);
        ids[at] = piece.id;
        begins[at] = piece.begin;
        ends[at++] = piece.end;
      }
      block = Pieces();
    }
  });
  return result;
}

RaggedPieces cut_texts(const Tensor& texts, double cycles_per_byte, Workers& workers,
                       const CutText& cut) {
  const std::string* all = texts.data<std::string>();
  return cut_rows(texts.size(), cycles_per_byte * typical_length(texts), workers,
                  [&](int64_t row, Pieces& pieces, Pacer& pacer) { cut(all[row], pieces, pacer); });
}

double typical_length(const Tensor& texts) {
  size_t bytes = 0;
  for (const std::string& text : texts.values<std::string>()) bytes += text.size();
  return 4 + static_cast<double>(bytes) / static_cast<double>(std::max<int64_t>(texts.size(), 1));
}

}  // namespace headrace::kernels
