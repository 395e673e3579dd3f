// All of the module headrace_sentencepiece.so, the only user of SentencePiece.

#include <sentencepiece_processor.h>

#include <memory>

#include "kernels/tokenizers/sentencepiece_library.h"

// The library exports this, but its header is not installed.
namespace sentencepiece::logging {
void SetMinLogLevel(int level);  // NOLINT(readability-identifier-naming)
}

namespace headrace::kernels {
namespace {

std::string reason(const sentencepiece::util::Status& status) {
  return status.ok() ? "" : status.ToString();
}

void append(const sentencepiece::ImmutableSentencePieceText& cut, Pieces& pieces) {
  for (const auto& piece : cut.pieces())
    pieces.push_back({piece.piece(), piece.id(), piece.begin(), piece.end()});
}

class Processor final : public SentencePieceLibrary {
 public:
  std::string load(std::string_view serialized) override {
    return reason(model_.LoadFromSerializedProto(serialized));
  }

  std::string encode(std::string_view text, int choices, float alpha,
                     Pieces& pieces) const override {
    sentencepiece::ImmutableSentencePieceText cut;
    const auto status = choices == 0 || choices == 1
                            ? model_.Encode(text, cut.mutable_proto())
                            : model_.SampleEncode(text, choices, alpha, cut.mutable_proto());
    append(cut, pieces);
    return reason(status);
  }

  std::string encode_best(std::string_view text, int count,
                          std::vector<Pieces>& cuts) const override {
    sentencepiece::ImmutableNBestSentencePieceText best;
    const auto status = model_.NBestEncode(text, count, best.mutable_proto());
    for (const auto& cut : best.nbests()) append(cut, cuts.emplace_back());
    return reason(status);
  }

  std::string decode(const std::vector<std::string>& pieces, std::string& text) const override {
    return reason(model_.Decode(pieces, &text));
  }

  int size() const override { return model_.GetPieceSize(); }
  std::string_view piece_of(int id) const override { return model_.IdToPiece(id); }
  int id_of(std::string_view piece) const override { return model_.PieceToId(piece); }
  int start_id() const override { return marker(model_.bos_id(), "<s>"); }
  int end_id() const override { return marker(model_.eos_id(), "</s>"); }

 private:
  /// The library reports a marker only if it is a control symbol, but also adds an ordinary piece.
  int marker(int control_id, std::string_view usual_piece) const {
    if (control_id >= 0) return control_id;
    const int id = model_.PieceToId(usual_piece);
    return model_.IsUnknown(id) ? -1 : id;
  }

  sentencepiece::SentencePieceProcessor model_;
};

}  // namespace

[[gnu::visibility("default")]] SentencePieceLibrary* headrace_new_sentencepiece() {
  // Every failure comes back as a status, so the library need print nothing.
  constexpr int kOnlyFatal = 3;
  sentencepiece::logging::SetMinLogLevel(kOnlyFatal);
  return std::make_unique<Processor>().release();
}

}  // namespace headrace::kernels
