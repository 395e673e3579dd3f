#include "formats/proto/example.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <unordered_map>

#include "base/text.h"
#include "formats/proto/messages.h"

namespace headrace::formats {
namespace {

// Polls once for every few thousand fields, so that one huge record can be interrupted too.
class FieldCounter {
 public:
  explicit FieldCounter(Workers& workers) : workers_(&workers) {}

  void count() {
    if (++fields_ % kFieldsBetweenPolls == 0) workers_->poll();
  }

 private:
  static constexpr uint64_t kFieldsBetweenPolls = 4096;

  Workers* workers_;
  uint64_t fields_ = 0;
};

// Removes a field of bytes from the front of `message`, if it starts with a whole one of that
// number and of a usual length. Records are nearly always written so, and are read faster without a
// Reader.
inline std::optional<std::string_view> take_field(std::string_view& message, int field) {
  constexpr int kBytesType = 2;
  if (message.size() < 2 || message[0] != (field << 3 | kBytesType)) return std::nullopt;
  size_t start = 2;
  size_t length = static_cast<uint8_t>(message[1]);
  if (length >= 0x80) {
    if (message.size() < 3 || static_cast<uint8_t>(message[2]) >= 0x80) return std::nullopt;
    length = (length & 0x7F) | static_cast<size_t>(message[start++]) << 7;
  }
  if (length > message.size() - start) return std::nullopt;
  const std::string_view bytes(message.data() + start, length);
  message.remove_prefix(start + length);
  return bytes;
}

// The same, for a message that holds nothing else.
inline std::optional<std::string_view> only_field(std::string_view message, int field) {
  const std::optional<std::string_view> bytes = take_field(message, field);
  return message.empty() ? bytes : std::nullopt;
}

// Gathers one feature's values from record after record.
class Collector {
 public:
  Collector(const FeatureKey& key, FieldCounter& fields, int64_t records)
      : key_(&key), fields_(&fields) {
    column_.counts.reserve(records);
  }

  // Takes a Feature message.
  void add(std::string_view message) {
    fields_->count();
    if (add_usual(message)) return;
    int64_t count = kAbsent;
    for (Reader feature(message); feature.next();) {
      fields_->count();
      if (feature.field() > 3) continue;
      const DType kind = feature.field() == 1   ? DType::String
                         : feature.field() == 2 ? DType::F32
                                                : DType::I64;
      if (kind != key_->dtype) {
        fail("feature {} holds {}, but {} is expected", in_quotes(key_->name), kind, key_->dtype);
      }
      const int64_t before = size();
      read_list(feature.message());
      count = std::max<int64_t>(count, 0) + size() - before;
    }
    column_.counts.push_back(count);
  }

  // Takes a FeatureList message.
  void add_steps(std::optional<std::string_view> message) {
    fields_->count();
    column_.steps.push_back(message ? 0 : kAbsent);
    for (Reader list(message.value_or("")); list.next();) {
      if (list.field() != 1) continue;
      add(list.bytes());
      ++column_.steps.back();
    }
  }

  // Adds all that was gathered to `column`, whose values have room for it from `first` on.
  void append_to(FeatureColumn& column, int64_t first, Workers& workers) const {
    column.counts.insert(column.counts.end(), column_.counts.begin(), column_.counts.end());
    column.steps.insert(column.steps.end(), column_.steps.begin(), column_.steps.end());
    if (key_->dtype == DType::String) {
      FieldCounter fields(workers);
      auto* next = column.values.data<std::string>() + first;
      for (const std::string_view text : strings_) {
        fields.count();
        *next++ = text;
      }
    } else if (key_->dtype == DType::I64) {
      std::copy(integers_.begin(), integers_.end(), column.values.data<int64_t>() + first);
    } else {
      float_bytes_.copy(reinterpret_cast<char*>(column.values.data<float>() + first),
                        float_bytes_.size());
    }
  }

  int64_t size() const {
    return std::ssize(strings_) + std::ssize(integers_) + std::ssize(float_bytes_) / 4;
  }

 private:
  // Takes a Feature of the right type that holds one string or one packed list, and no other.
  bool add_usual(std::string_view message) {
    const int field = key_->dtype == DType::String ? 1 : key_->dtype == DType::F32 ? 2 : 3;
    const std::optional<std::string_view> list = only_field(message, field);
    std::optional<std::string_view> values = list ? only_field(*list, 1) : std::nullopt;
    if (!values || (key_->dtype == DType::F32 && values->size() % sizeof(float) != 0)) return false;
    const int64_t before = size();
    if (key_->dtype == DType::String) {
      strings_.push_back(*values);
    } else if (key_->dtype == DType::F32) {
      float_bytes_ += *values;
    } else {
      while (!values->empty()) integers_.push_back(static_cast<int64_t>(take_varint(*values)));
    }
    column_.counts.push_back(size() - before);
    return true;
  }

  void read_list(Reader list) {
    while (list.next()) {
      fields_->count();
      if (list.field() != 1) continue;
      if (key_->dtype == DType::String) {
        strings_.push_back(list.bytes());
      } else if (key_->dtype == DType::I64) {
        list.append_integers(integers_);
      } else {
        list.append_fixed(float_bytes_, sizeof(float));
      }
    }
  }

  const FeatureKey* key_;
  FieldCounter* fields_;
  FeatureColumn column_;
  std::vector<std::string_view> strings_;
  std::vector<int64_t> integers_;
  std::string float_bytes_;
};

// Finds the wanted entries in the maps of features of one record after another.
class EntryFinder {
 public:
  EntryFinder(std::span<const FeatureKey> keys, FieldCounter& fields) : fields_(&fields) {
    for (size_t i = 0; i < keys.size(); ++i)
      places_.push_back(wanted_.try_emplace(keys[i].name, i).first->second);
    // The last place takes the entries that nobody wants.
    entries_.resize(keys.size() + 1);
  }

  // Reads the map in a field of `record`. Of two entries with one name the last counts.
  void read(std::string_view record, int field) {
    std::ranges::fill(entries_, std::nullopt);
    seen_ = 0;
    for (Reader example(record); example.next();) {
      fields_->count();
      if (example.field() != field) continue;
      std::string_view rest = example.bytes();
      while (const std::optional<std::string_view> entry = take_field(rest, 1)) add(*entry);
      for (Reader map(rest); map.next();) {
        fields_->count();
        if (map.field() == 1) add(map.bytes());
      }
    }
  }

  std::optional<std::string_view> entry(size_t key) const { return entries_[places_[key]]; }

 private:
  void add(std::string_view message) {
    fields_->count();
    std::string_view name = take_field(message, 1).value_or("");
    std::string_view value = take_field(message, 2).value_or("");
    if (!message.empty()) {
      for (Reader entry(message); entry.next();) {
        if (entry.field() == 1) name = entry.bytes();
        if (entry.field() == 2) value = entry.bytes();
      }
    }
    entries_[place_of(name)] = value;
  }

  // Records tend to list their features in one order, which saves hashing their names.
  size_t place_of(std::string_view name) {
    const size_t turn = seen_++;
    if (turn < last_order_.size() && last_order_[turn].first == name)
      return last_order_[turn].second;
    const auto found = wanted_.find(name);
    const size_t place = found != wanted_.end() ? found->second : entries_.size() - 1;
    if (turn >= last_order_.size()) last_order_.emplace_back();
    last_order_[turn] = {name, place};
    return place;
  }

  FieldCounter* fields_;
  std::unordered_map<std::string_view, size_t> wanted_;
  // Where each key's entry is. Two keys may have one name.
  std::vector<size_t> places_;
  std::vector<std::optional<std::string_view>> entries_;
  std::vector<std::pair<std::string_view, size_t>> last_order_;
  size_t seen_ = 0;
};

// What the records [begin, end) hold of each feature.
struct Part {
  FieldCounter fields;
  std::vector<Collector> collectors;

  void read(std::span<const std::string> records, int64_t begin, int64_t end,
            std::span<const FeatureKey> keys, bool lists) {
    EntryFinder finder(keys, fields);
    collectors.reserve(keys.size());
    for (const FeatureKey& key : keys) collectors.emplace_back(key, fields, end - begin);
    for (int64_t number = begin; number < end; ++number) {
      try {
        finder.read(records[number], lists ? 2 : 1);
        for (size_t i = 0; i < keys.size(); ++i) {
          if (lists) {
            collectors[i].add_steps(finder.entry(i));
          } else {
            collectors[i].add(finder.entry(i).value_or(""));
          }
        }
      } catch (const Error& error) {
        if (error.code() == ErrorCode::Cancelled) throw;
        fail("cannot parse example {}: {}", number, error.what());
      }
    }
  }
};

// The records are read in parts side by side, and then each feature's parts are joined in order.
std::vector<FeatureColumn> read_columns(std::span<const std::string> records,
                                        std::span<const FeatureKey> keys, bool lists,
                                        Workers& workers) {
  for (const FeatureKey& key : keys) {
    require(key.dtype == DType::String || key.dtype == DType::F32 || key.dtype == DType::I64,
            "a feature cannot have dtype {}", key.dtype);
  }
  const int64_t size = std::ssize(records);
  double bytes = 0;
  for (const std::string& record : records) bytes += static_cast<double>(record.size());
  constexpr double kLeastPartBytes = 8192;
  const int64_t most = workers.threads() == 1 ? 1 : std::min<int64_t>(size, 2 * workers.threads());
  const int64_t count =
      std::max<int64_t>(1, std::min(most, static_cast<int64_t>(bytes / kLeastPartBytes)));
  std::vector<std::unique_ptr<Part>> parts(count);
  workers.parallel_for(
      count, 5 * bytes / static_cast<double>(count), [&](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          parts[i] = std::make_unique<Part>(Part{FieldCounter(workers), {}});
          parts[i]->read(records, i * size / count, (i + 1) * size / count, keys, lists);
        }
      });
  std::vector<FeatureColumn> columns(keys.size());
  const double cycles = bytes / static_cast<double>(keys.size() + 1) / 2 + 200;
  workers.parallel_for(std::ssize(keys), cycles, [&](int64_t begin, int64_t end) {
    for (int64_t key = begin; key < end; ++key) {
      int64_t total = 0;
      for (const auto& part : parts) total += part->collectors[key].size();
      columns[key].values = Tensor::empty(keys[key].dtype, {total});
      int64_t first = 0;
      for (const auto& part : parts) {
        part->collectors[key].append_to(columns[key], first, workers);
        first += part->collectors[key].size();
      }
    }
  });
  return columns;
}

}  // namespace

std::vector<FeatureColumn> read_features(std::span<const std::string> records,
                                         std::span<const FeatureKey> keys, Workers& workers) {
  return read_columns(records, keys, false, workers);
}

std::vector<FeatureColumn> read_feature_lists(std::span<const std::string> records,
                                              std::span<const FeatureKey> keys, Workers& workers) {
  return read_columns(records, keys, true, workers);
}

Tensor parse_tensor(std::string_view bytes) {
  try {
    return read_tensor(Reader(bytes)).expanded();
  } catch (const Error& error) {
    fail("cannot parse the tensor: {}", error.what());
  }
}

std::string serialize_tensor(const Tensor& tensor) {
  require(tensor.dtype() <= DType::String, "cannot serialize a tensor of {}", tensor.dtype());
  // The bytes are TensorFlow's own, since programs hash and compare them.
  Writer message;
  message.add_integer(1, DataType::of(tensor.dtype()).code);
  message.add_message(2, shape_message(tensor.shape()));
  if (tensor.dtype() == DType::String) {
    for (const std::string& text : tensor.values<std::string>()) message.add_bytes(8, text);
  } else {
    message.add_text(4, {static_cast<const char*>(tensor.raw()), tensor.bytes()});
  }
  return message.str();
}

}  // namespace headrace::formats
