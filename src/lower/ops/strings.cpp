// Joining, splitting, searching and hashing strings.

#include "kernels/text/strings.h"

#include "kernels/interrupts.h"
#include "kernels/text/hashing.h"
#include "kernels/text/primitives.h"
#include "kernels/text/regex.h"
#include "kernels/text/unicode.h"
#include "lower/compose/library.h"

namespace headrace::lower {
namespace {

// Joins along the middle axis of [outer, count, inner].
void join_middle(Inputs in, Outputs out, Workers& workers, const std::string& separator) {
  const int64_t count = in[0].dim(1);
  const int64_t inner = in[0].dim(2);
  const std::string* parts = in[0].data<std::string>();
  std::string* texts = out[0].data<std::string>();
  workers.parallel_for(out[0].size(), 10 + 30.0 * count, [&](int64_t begin, int64_t end) {
    kernels::Pacer pacer(workers);
    for (int64_t i = begin; i < end; ++i) {
      pacer.advance(count);
      const int64_t first = i / inner * count * inner + i % inner;
      texts[i].clear();
      for (int64_t k = 0; k < count; ++k) {
        if (k > 0 && !separator.empty()) texts[i] += separator;
        texts[i] += parts[first + k * inner];
      }
    }
  });
}

Value string_join(const Op& op) {
  const Values parts = op.inputs();
  require(!parts.empty(), "there is nothing to join");
  Extents shape;
  for (Value part : parts) {
    if (part.rank() > 0)
      shape = shape.empty() ? part.extents() : of_shape(part, shape, "an input").extents();
  }
  const auto run = [](Inputs in, Outputs out, Workers& workers, const std::string& separator) {
    kernels::join_strings(in, separator, out[0], workers);
  };
  return call_for(op, parts, {DType::String, shape}, run, op.attr_string("separator", ""));
}

// The first axis that is listed varies fastest.
Value reduce_join(const Op& op) {
  const Value x = op[0];
  std::vector<bool> is_joined(x.rank());
  Shape order;
  for (int64_t listed : op.ints(1)) {
    const int axis = normalize_axis(listed, x.rank());
    require(!is_joined[axis], "axis {} is listed twice", axis);
    is_joined[axis] = true;
    order.insert(order.begin(), axis);
  }
  Shape kept;
  Extents shape;
  Extent count = 1;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (is_joined[axis]) {
      count *= x.extent(axis);
      if (op.attr_bool("keep_dims", false)) shape.push_back(1);
    } else {
      kept.push_back(axis);
      shape.push_back(x.extent(axis));
    }
  }
  // The kept axes that follow all joined ones stay last, so one axis is joined where it lies.
  const auto split =
      order.empty() ? kept.end() : std::ranges::upper_bound(kept, std::ranges::max(order));
  const Shape before(kept.begin(), split);
  const Value moved = transpose(x, joined(joined(before, order), Shape(split, kept.end())));
  const auto outer = static_cast<int>(before.size());
  const Extents folded = {extent_of(moved, 0, outer), count,
                          extent_of(moved, outer + static_cast<int>(order.size()), x.rank())};
  return call_for(op, {reshape(moved, folded)}, {DType::String, shape}, join_middle,
                  op.attr_string("separator", ""));
}

Value segment_join(const Op& op) {
  const int rank = op[1].rank();
  of_shape(op[1], subshape(of_rank_at_least(op[0], rank, "the input").extents(), 0, rank),
           "segment_ids");
  const Extents shape = joined(op.counts(as_scalar(op[2], "num_segments"), "num_segments"),
                               subshape(op[0].extents(), rank, op[0].rank()));
  const auto run = [](Inputs in, Outputs out, Workers& workers, const std::string& separator) {
    const int64_t segments = out[0].dim(0);
    const int64_t width = out[0].size() / std::max<int64_t>(segments, 1);
    for (std::string& text : out[0].values<std::string>()) text.clear();

    const std::string* next = in[0].data<std::string>();
    kernels::Pacer pacer(workers);
    for (int64_t id : to_ints(in[1])) {
      pacer.advance(width);
      require(id >= 0 && id < segments, "segment id {} is not in [0, {})", id, segments);

      for (std::string& text : out[0].values<std::string>().subspan(id * width, width)) {
        // As in TensorFlow, empty strings at the start get no separator.
        text.append(text.empty() ? "" : separator).append(*next++);
      }
    }
  };
  return call_validating(op, {op[0], op[1]}, {{DType::String, shape}}, run,
                         op.attr_string("separator", ""))[0];
}

Values string_split(const Op& op) {
  const auto run = [](Inputs in, Workers& workers, bool at_any, bool skip_empty, int64_t most) {
    const std::string& separator = kernels::single_string(in[1], "the separator");
    const auto split = [&](std::string_view text) {
      return at_any ? kernels::split_at_any(text, separator, skip_empty)
                    : kernels::split_at(text, separator, most);
    };
    return with_carried_width(kernels::tokenize(in[0], split, workers));
  };
  return call_for_sparse_matrix(
      op, {op[0], op[1]}, DType::String, of_rank(op[0], 1, "the input").count(), run,
      op.node().op == "StringSplit", op.attr_bool("skip_empty", true), op.attr_int("maxsplit", -1));
}

Values string_ngrams(const Op& op) {
  const kernels::Ngrams options = {
      op.attr_string("separator"), op.attr_ints("ngram_widths"),
      op.attr_string("left_pad"),  op.attr_string("right_pad"),
      op.attr_int("pad_width"),    op.attr_bool("preserve_short_sequences")};
  constexpr int64_t kWidest = 1 << 16;
  for (int64_t width : options.widths) {
    require(width > 0 && width <= kWidest, "an n-gram's width must be in [1, {}], but is {}",
            kWidest, width);
  }
  require(options.pad_width <= kWidest, "pad_width must be at most {}", kWidest);
  const auto run = [](Inputs in, Workers& workers, const kernels::Ngrams& how) {
    return ngrams(in[0], in[1], how, workers);
  };
  return call_dynamic(op, {op[0], op[1]}, {{DType::String, {Found{0}}}, op[1].type()}, run,
                      options);
}

bool counts_characters(const Op& op) {
  return attr_choice(op, "unit", {"BYTE", "UTF8_CHAR"}, "BYTE") == 1;
}

Value substr(const Op& op) {
  const Extents shape =
      broadcast_shapes(op[0].extents(), of_shape(op[1], op[2].extents(), "pos").extents());
  Values inputs = {op[0], cast(op[1], DType::I64), cast(op[2], DType::I64)};
  for (Value& input : inputs) input = broadcast_to(input, shape);
  const auto run = [](Inputs in, Outputs out, Workers& workers, bool characters) {
    const int64_t* positions = in[1].data<int64_t>();
    const int64_t* lengths = in[2].data<int64_t>();
    std::string* parts = out[0].data<std::string>();
    for_each_string(in[0], workers, [&](const std::string& text, int64_t i) {
      parts[i] = kernels::substring(text, positions[i], lengths[i], characters);
    });
  };
  return call_for(op, inputs, {DType::String, shape}, run, counts_characters(op));
}

std::string in_case(const std::string& text, bool upper, bool unicode) {
  const auto is_plain = [](char c) { return c != '\0' && static_cast<uint8_t>(c) < 0x80; };
  if (unicode && !std::ranges::all_of(text, is_plain)) return kernels::change_case(text, upper);
  std::string result = text;
  for (char& c : result) {
    if (c >= (upper ? 'a' : 'A') && c <= (upper ? 'z' : 'Z')) c ^= 'a' ^ 'A';
  }
  return result;
}

Value change_case(const Op& op, bool upper) {
  return map_strings(op, op[0], in_case, upper,
                     attr_choice(op, "encoding", {"", "utf-8"}, "") == 1);
}

// The static ops hold in attributes what the others take as inputs.
std::string regex_argument(const Op& op, int input, const char* name) {
  if (op.num_inputs() == 1) return op.attr_string(name);
  return kernels::single_string(op.constant(op[input]), name);
}

// `map_strings` for a function that runs RE2, which cannot poll, and may take long over one string.
template <class Function, class... Attributes>
Value match_strings(const Op& op, Function function, Attributes... attributes) {
  using Result = decltype(function(std::string(), attributes...));
  using Pointer = decltype(+function);
  const auto run = [](Inputs in, Outputs out, Workers& workers, Pointer each,
                      const Attributes&... given) {
    constexpr size_t kLongText = 1 << 18;
    auto* results = out[0].data<Result>();
    for_each_string(in[0], workers, [&](const std::string& text, int64_t i) {
      if (text.size() < kLongText) {
        results[i] = each(text, given...);
        return;
      }
      const auto match_one = [each, given...](Inputs one, Outputs answer, Workers& /*workers*/) {
        *answer[0].data<Result>() = each(*one[0].data<std::string>(), given...);
      };
      Tensors result = {kernels::elements_at(out[0], i, 1)};
      kernels::run_abandonably(match_one, Tensors{kernels::elements_at(in[0], i, 1)}, result,
                               workers);
    });
  };
  return call_for(op, {op[0]}, {dtype_of<Result>, op[0].extents()}, run, +function,
                  std::move(attributes)...);
}

using SharedRegex = std::shared_ptr<const kernels::Regex>;

Value regex_full_match(const Op& op) {
  return match_strings(
      op, [](const std::string& text, const SharedRegex& regex) { return regex->matches(text); },
      kernels::compile_regex(regex_argument(op, 1, "pattern")));
}

Value regex_replace(const Op& op) {
  const std::string replacement = regex_argument(op, 2, "rewrite");
  const auto replace = [](const std::string& text, const SharedRegex& regex,
                          const std::string& rewrite,
                          bool all) { return regex->replace(text, rewrite, all); };
  return match_strings(op, replace, kernels::compile_regex(regex_argument(op, 1, "pattern")),
                       replacement, op.attr_bool("replace_global", true));
}

uint64_t bucket_count(const Op& op) {
  const int64_t buckets = op.attr_int("num_buckets");
  require(buckets > 0, "num_buckets must be positive, but is {}", buckets);
  return buckets;
}

template <uint64_t (*kHash)(std::string_view)>
Value hash_buckets(const Op& op) {
  const auto bucket_of = [](const std::string& text, uint64_t buckets) {
    return static_cast<int64_t>(kHash(text) % buckets);
  };
  return map_strings(op, op[0], bucket_of, bucket_count(op));
}

Value strong_hash_buckets(const Op& op) {
  using Key = std::array<uint64_t, 2>;
  const Shape listed = op.attr_ints("key");
  require(listed.size() == 2, "key must have 2 elements, but has {}", listed.size());
  const auto bucket_of = [](const std::string& text, Key key, uint64_t buckets) {
    return static_cast<int64_t>(kernels::keyed_hash(key, text) % buckets);
  };
  return map_strings(op, op[0], bucket_of,
                     Key{static_cast<uint64_t>(listed[0]), static_cast<uint64_t>(listed[1])},
                     bucket_count(op));
}

// Eight bytes for each row. A row of several strings is the fingerprint of their fingerprints.
void fingerprint_rows(Inputs in, Outputs out, Workers& workers) {
  require(kernels::single_string(in[1], "method") == "farmhash64", "method must be \"farmhash64\"");
  const int64_t rows = in[0].dim(0);
  if (rows == 0) return;
  const auto store = [](uint64_t print, char* to) {
    for (int byte = 0; byte < 8; ++byte) to[byte] = static_cast<char>(print >> (8 * byte));
  };
  auto* prints = static_cast<char*>(out[0].raw());
  std::string_view all(static_cast<const char*>(in[0].raw()), in[0].bytes());
  std::string parts;
  if (in[0].dtype() == DType::String) {
    const bool is_whole = in[0].size() == rows;
    parts.resize(is_whole ? 0 : 8 * in[0].size());
    for_each_string(in[0], workers,
                    [&, to = is_whole ? prints : parts.data()](const std::string& text, int64_t i) {
                      store(kernels::fingerprint(text), to + 8 * i);
                    });
    if (is_whole) return;
    all = parts;
  }
  const size_t width = all.size() / rows;
  workers.parallel_for(rows, 30 + static_cast<double>(width) / 4, [&](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row)
      store(kernels::fingerprint(all.substr(row * width, width)), prints + 8 * row);
  });
}

}  // namespace

void add_strings(OpTable& table) {
  table.add("StringJoin", string_join);
  table.add("ReduceJoin", reduce_join);
  table.add("UnsortedSegmentJoin", segment_join);
  for (const char* name : {"StringSplit", "StringSplitV2"}) {
    table.add(name, string_split).outputs({{"indices"}, {"values"}, {"shape"}});
  }
  table.add("StringNGrams", string_ngrams).outputs({{"ngrams"}, {"ngrams_splits"}});
  table.add("Substr", substr);
  table.add("StringStrip", [](const Op& op) {
    return map_strings(op, op[0],
                       [](const std::string& text) { return std::string(trimmed(text)); });
  });
  table.add("StringLength", [](const Op& op) {
    const auto length_of = [](const std::string& text, bool characters) {
      return static_cast<int32_t>(characters ? kernels::count_characters(text) : std::ssize(text));
    };
    return map_strings(op, op[0], length_of, counts_characters(op));
  });
  table.add("StringLower", [](const Op& op) { return change_case(op, false); });
  table.add("StringUpper", [](const Op& op) { return change_case(op, true); });

  for (const std::string prefix : {"", "Static"}) {
    table.add(prefix + "RegexFullMatch", regex_full_match);
    table.add(prefix + "RegexReplace", regex_replace);
  }

  table.add("StringToHashBucket", hash_buckets<kernels::murmur_hash>);
  table.add("StringToHashBucketFast", hash_buckets<kernels::fingerprint>);
  table.add("StringToHashBucketStrong", strong_hash_buckets);
  table.add("Fingerprint", [](const Op& op) {
    require(op[0].dtype() <= DType::String, "cannot fingerprint {}", op[0].dtype());
    return call_validating(op, {op[0], op[1]}, {{DType::U8, {op[0].extent(0), 8}}},
                           fingerprint_rows);
  });
}

}  // namespace headrace::lower
