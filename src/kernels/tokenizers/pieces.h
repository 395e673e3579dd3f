#pragma once

// What every tokeniser gives: rows of pieces, each with its text, its number and its place.

#include <functional>

#include "kernels/interrupts.h"
#include "kernels/support.h"
#include "kernels/tokenizers/piece.h"

namespace headrace::kernels {

/// The pieces of all rows, as vectors of one length. The numbers are int64.
struct RaggedPieces {
  Tensor texts;
  Tensor ids;
  Tensor begins;
  Tensor ends;
  Shape splits;
};

/// Appends the pieces of one row, and counts its work on the pacer.
using CutRow = std::function<void(int64_t row, Pieces& pieces, Pacer& pacer)>;

/// Cuts `count` rows in parallel, of which each costs about `cycles`.
RaggedPieces cut_rows(int64_t count, double cycles, Workers& workers, const CutRow& cut);

/// The same for a row for each string of `texts`.
using CutText = std::function<void(std::string_view text, Pieces& pieces, Pacer& pacer)>;
RaggedPieces cut_texts(const Tensor& texts, double cycles_per_byte, Workers& workers,
                       const CutText& cut);

/// The mean length of the strings of a tensor, and a little more for the cost of starting on one.
double typical_length(const Tensor& texts);

/// Appends the bytes [begin, end) of `text` as a piece.
inline void add_span(Pieces& pieces, std::string_view text, size_t begin, size_t end) {
  pieces.push_back({std::string(text.substr(begin, end - begin)), 0, static_cast<int64_t>(begin),
                    static_cast<int64_t>(end)});
}

}  // namespace headrace::kernels
