#include "formats/proto/example.h"

#include <cstring>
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

// Gathers one feature's values from record after record.
class Collector {
 public:
  Collector(const FeatureKey& key, FieldCounter& fields) : key_(&key), fields_(&fields) {}

  // Takes a Feature message.
  void add(Reader feature) {
    fields_->count();
    int64_t count = kAbsent;
    while (feature.next()) {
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
  void add_steps(std::optional<Reader> list) {
    fields_->count();
    column_.steps.push_back(list ? 0 : kAbsent);
    while (list && list->next()) {
      if (list->field() != 1) continue;
      add(list->message());
      ++column_.steps.back();
    }
  }

  FeatureColumn finish() {
    column_.values = Tensor::empty(key_->dtype, {size()});
    if (key_->dtype == DType::String) {
      auto* next = column_.values.data<std::string>();
      for (const std::string_view text : strings_) {
        fields_->count();
        *next++ = text;
      }
    } else if (key_->dtype == DType::I64) {
      std::copy(integers_.begin(), integers_.end(), column_.values.data<int64_t>());
    } else {
      float_bytes_.copy(static_cast<char*>(column_.values.raw()), column_.values.bytes());
    }
    return std::move(column_);
  }

 private:
  int64_t size() const {
    return std::ssize(strings_) + std::ssize(integers_) + std::ssize(float_bytes_) / 4;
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

using Wanted = std::unordered_map<std::string_view, std::optional<Reader>>;

// Finds the wanted entries of the map in a field of `record`. Of two with one name the last counts.
void find_entries(std::string_view record, int field, Wanted& wanted, FieldCounter& fields) {
  for (auto& entry : wanted) entry.second.reset();
  for (Reader example(record); example.next();) {
    fields.count();
    if (example.field() != field) continue;
    for (Reader map = example.message(); map.next();) {
      fields.count();
      if (map.field() != 1) continue;
      const MapEntry entry = read_entry(map.message());
      if (const auto found = wanted.find(entry.key); found != wanted.end()) {
        found->second = entry.value;
      }
    }
  }
}

std::vector<FeatureColumn> read_columns(std::span<const std::string> records,
                                        std::span<const FeatureKey> keys, bool lists,
                                        Workers& workers) {
  FieldCounter fields(workers);
  Wanted wanted;
  std::vector<Collector> collectors;
  std::vector<const std::optional<Reader>*> entries;
  for (const FeatureKey& key : keys) {
    require(key.dtype == DType::String || key.dtype == DType::F32 || key.dtype == DType::I64,
            "a feature cannot have dtype {}", key.dtype);
    collectors.emplace_back(key, fields);
    entries.push_back(&wanted[key.name]);
  }
  for (size_t number = 0; number < records.size(); ++number) {
    try {
      find_entries(records[number], lists ? 2 : 1, wanted, fields);
      for (size_t i = 0; i < keys.size(); ++i) {
        if (lists) {
          collectors[i].add_steps(*entries[i]);
        } else {
          collectors[i].add(entries[i]->value_or(Reader("")));
        }
      }
    } catch (const Error& error) {
      if (error.code() == ErrorCode::Cancelled) throw;
      fail("cannot parse example {}: {}", number, error.what());
    }
  }
  std::vector<FeatureColumn> columns;
  columns.reserve(keys.size());
  for (Collector& collector : collectors) columns.push_back(collector.finish());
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
