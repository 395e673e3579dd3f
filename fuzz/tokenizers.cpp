// The models of TensorFlow Text's fast tokenisers. Each tokeniser tries the bytes as its own.

#include <cstring>

#include "kernels/tokenizers/fast_bert.h"
#include "kernels/tokenizers/fast_sentencepiece.h"
#include "target.h"

void headrace::fuzz(std::string_view bytes) {
  using namespace std::string_literals;
  const Tensor model = Tensor::empty(DType::U8, {std::ssize(bytes)});
  if (!bytes.empty()) std::memcpy(model.raw(), bytes.data(), bytes.size());
  const Tensor texts = kernels::string_tensor({"", "a", "##", "aa  a,b\u4e00 \xff\0a "s});
  const Tensor ids = kernels::integers_as(DType::I32, {0, 1, 0});
  const Tensor splits = kernels::integers_as(DType::I64, {0, 0, 3});
  const Tensor joined = Tensor::empty(DType::String, {2});
  Workers alone;
  may_refuse([&] { kernels::fast_bert_normalize(texts, model, /*with_offsets=*/true, alone); });
  may_refuse([&] { kernels::fast_wordpieces(texts, model, alone); });
  may_refuse([&] { kernels::join_fast_wordpieces(ids, splits, model, joined, alone); });
  may_refuse([&] { kernels::fast_sentence_pieces(texts, model, {}, alone); });
  may_refuse([&] { kernels::join_fast_sentence_pieces(ids, splits, model, joined, alone); });
}
