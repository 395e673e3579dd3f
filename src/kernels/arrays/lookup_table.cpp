#include "kernels/arrays/lookup_table.h"

#include <algorithm>
#include <mutex>

#include "kernels/bytes.h"
#include "kernels/interrupts.h"
#include "kernels/text/hashing.h"
#include "kernels/text/number_text.h"
#include "kernels/text/strings.h"

namespace headrace::kernels {
namespace {

Tensor row_of(const Tensor& rows, int64_t number, int64_t size) {
  Tensor row = Tensor::empty(rows.dtype(), {size});
  copy_elements(row, 0, rows, number * size, size);
  return row;
}

// Where a dense table of TensorFlow's starts to look for `key`.
uint64_t bucket_hash(const Tensor& key) {
  const Shape numbers = key.dtype() == DType::String ? Shape() : to_ints(key);
  uint64_t hash = 0;
  for (int64_t i = 0; i < key.size(); ++i) {
    const uint64_t part = numbers.empty() ? murmur_hash(key.data<std::string>()[i]) : numbers[i];
    if (key.size() == 1) return part;
    hash ^= part + 0x9E3779B97F4A7800 + (hash << 10) + (hash >> 4);
  }
  return hash;
}

}  // namespace

// Gives each key of a tensor as bytes that identify it.
class LookupTable::KeyReader {
 public:
  KeyReader(const LookupTable& table, const Tensor& keys) : keys_(keys), size_(table.key_size_) {
    require(keys.dtype() == table.layout_.key_type, "the table's keys are {}, not {}",
            table.layout_.key_type, keys.dtype());
    require(keys.size() % size_ == 0, "keys of shape {} do not fit the table", keys.shape());
  }

  int64_t count() const { return keys_.size() / size_; }

  // Valid until the next call.
  std::string_view operator[](int64_t position) {
    if (keys_.dtype() != DType::String) {
      const size_t width = size_ * size_of(keys_.dtype());
      return {static_cast<const char*>(keys_.raw()) + position * width, width};
    }
    if (size_ == 1) return keys_.data<std::string>()[position];
    joined_.clear();
    for (const std::string& part : keys_.values<std::string>().subspan(position * size_, size_)) {
      append_little_endian(joined_, part.size(), 8);
      joined_ += part;
    }
    return joined_;
  }

 private:
  Tensor keys_;
  int64_t size_;
  std::string joined_;
};

LookupTable::LookupTable(Layout layout)
    : layout_(std::move(layout)),
      key_size_(element_count(layout_.key_shape)),
      value_size_(element_count(layout_.value_shape)),
      initialized_(layout_.is_mutable),
      keys_(Tensor::empty(layout_.key_type, joined({0}, layout_.key_shape))),
      values_(Tensor::empty(layout_.value_type, joined({0}, layout_.value_shape))) {
  require(key_size_ > 0 && (is_integer(layout_.key_type) || layout_.key_type == DType::String),
          "a table cannot have keys of {} and shape {}", layout_.key_type, layout_.key_shape);
  for (const Tensor& marker : {layout_.empty_key, layout_.deleted_key}) {
    if (!marker.defined()) continue;
    require(marker.shape() == layout_.key_shape, "empty_key and deleted_key differ in shape");
    markers_.emplace_back(KeyReader(*this, marker)[0]);
  }
}

Shape LookupTable::values_shape(const Shape& keys) const {
  const int rank = static_cast<int>(keys.size());
  const int leading = rank - static_cast<int>(layout_.key_shape.size());
  require(leading >= 0 && subshape(keys, leading, rank) == layout_.key_shape,
          "keys of shape {} do not end with the table's {}", keys, layout_.key_shape);
  return joined(subshape(keys, 0, leading), layout_.value_shape);
}

bool LookupTable::is_marker(std::string_view key) const {
  return std::find(markers_.begin(), markers_.end(), key) != markers_.end();
}

void LookupTable::check_values(const Tensor& keys, const Tensor& values) const {
  require(values.dtype() == layout_.value_type, "the table's values are {}, not {}",
          layout_.value_type, values.dtype());
  require(values.size() == element_count(Shape{keys.size() / key_size_, value_size_}),
          "values of shape {} do not fit keys of shape {}", values.shape(), keys.shape());
}

int64_t LookupTable::entries_per_part() const {
  constexpr int64_t kStepsPerPart = int64_t{1} << 16;
  return ceil_div(kStepsPerPart, steps_per_entry());
}

std::unique_lock<AbandonableMutex> LookupTable::take_turn() const {
  std::unique_lock turn(turn_);
  is_half_changed_ = false;  // A change that was cut short has left it set.
  return turn;
}

void LookupTable::read_in_parts(int64_t count, Workers& workers, RangeFn visit) const {
  const int64_t part = entries_per_part();
  if (count <= part) {
    const ForkDelay no_fork;
    const std::shared_lock lock(mutex_);
    if (!is_half_changed_) {
      visit(0, count);
      return;
    }
  }
  // A table that is not mutable stays as it is once it can be read.
  const auto turn = layout_.is_mutable ? take_turn() : std::unique_lock<AbandonableMutex>();
  for (int64_t begin = 0; begin == 0 || begin < count; begin += part) {
    if (begin > 0) workers.poll();
    const ForkDelay no_fork;
    const std::shared_lock lock(mutex_);
    visit(begin, std::min(count, begin + part));
  }
}

void LookupTable::change_in_parts(int64_t count, Workers& workers, RangeFn visit) {
  const int64_t part = entries_per_part();
  const auto turn = take_turn();
  for (int64_t begin = 0; begin == 0 || begin < count; begin += part) {
    if (begin > 0) workers.poll();
    const ForkDelay no_fork;
    const std::unique_lock lock(mutex_);
    is_half_changed_ = begin + part < count;
    visit(begin, std::min(count, begin + part));
  }
}

int64_t LookupTable::size() const {
  Workers alone;
  int64_t count = 0;
  read_in_parts(1, alone, [&](int64_t, int64_t) { count = std::ssize(rows_); });
  return count;
}

bool LookupTable::is_initialized() const {
  const ForkDelay no_fork;
  const std::shared_lock lock(mutex_);
  return initialized_;
}

void LookupTable::find(const Tensor& keys, const Tensor& otherwise, const Tensor& values,
                       Workers& workers) const {
  KeyReader reader(*this, keys);
  check_values(keys, values);
  require(
      otherwise.size() == 1 || otherwise.size() == value_size_ || otherwise.size() == values.size(),
      "a default of shape {} does not fit values of shape {}", otherwise.shape(), values.shape());
  fill(values, otherwise);
  read_in_parts(reader.count(), workers, [&](int64_t begin, int64_t end) {
    if (!initialized_) fail(ErrorCode::FailedPrecondition, "the table is not initialized");
    for (int64_t i = begin; i < end; ++i) {
      const std::string_view key = reader[i];
      if (const auto found = rows_.find(key); found != rows_.end()) {
        copy_elements(values, i * value_size_, values_, found->second * value_size_, value_size_);
      } else if (is_marker(key)) {
        fail("the table's empty_key and deleted_key cannot be keys");
      }
    }
  });
}

void LookupTable::put(std::string_view key, const Tensor& keys, const Tensor& values,
                      int64_t position) {
  if (std::ssize(rows_) == keys_.dim(0)) {
    for (Tensor* store : {&values_, &keys_}) {
      Shape shape = store->shape();
      shape[0] = 2 * std::ssize(rows_) + 16;
      const Tensor larger = Tensor::empty(store->dtype(), shape);
      copy_elements(larger, 0, *store, 0, store->size());
      *store = larger;
    }
  }
  const auto [entry, is_new] = rows_.try_emplace(std::string(key), std::ssize(rows_));
  const int64_t row = entry->second;
  if (!is_new && !layout_.is_mutable &&
      !identical(row_of(values_, row, value_size_), row_of(values, position, value_size_))) {
    fail(ErrorCode::FailedPrecondition, "the table has two values for key {}",
         summarize(row_of(keys, position, key_size_), -1));
  }
  copy_elements(keys_, row * key_size_, keys, position * key_size_, key_size_);
  copy_elements(values_, row * value_size_, values, position * value_size_, value_size_);
}

void LookupTable::insert(const Tensor& keys, const Tensor& values, Workers& workers) {
  require(layout_.is_mutable, "the table is not mutable");
  KeyReader reader(*this, keys);
  check_values(keys, values);
  change_in_parts(reader.count(), workers, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      require(!is_marker(reader[i]), "the table's empty_key and deleted_key cannot be keys");
      put(reader[i], keys, values, i);
    }
  });
}

void LookupTable::remove(const Tensor& keys, Workers& workers) {
  require(layout_.is_mutable, "the table is not mutable");
  KeyReader reader(*this, keys);
  change_in_parts(reader.count(), workers, [&](int64_t begin, int64_t end) {
    KeyReader stored(*this, keys_);
    for (int64_t i = begin; i < end; ++i) {
      const auto found = rows_.find(reader[i]);
      if (found == rows_.end()) continue;
      // The last entry moves into the hole.
      const int64_t hole = found->second;
      const int64_t last = std::ssize(rows_) - 1;
      rows_.find(stored[last])->second = hole;
      rows_.erase(found);
      copy_elements(keys_, hole * key_size_, keys_, last * key_size_, key_size_);
      copy_elements(values_, hole * value_size_, values_, last * value_size_, value_size_);
    }
  });
}

void LookupTable::assign(const Tensor& keys, const Tensor& values, Workers& workers) {
  KeyReader reader(*this, keys);
  check_values(keys, values);
  LookupTable fresh(layout_);
  Pacer pacer(workers);
  for (int64_t i = 0; i < reader.count(); ++i) {
    pacer.advance(steps_per_entry());
    if (!is_marker(reader[i])) fresh.put(reader[i], keys, values, i);
  }
  bool is_replaced = false;
  change_in_parts(1, workers, [&](int64_t, int64_t) {
    if (initialized_ && !layout_.is_mutable) return;
    std::swap(rows_, fresh.rows_);
    std::swap(keys_, fresh.keys_);
    std::swap(values_, fresh.values_);
    initialized_ = true;
    is_replaced = true;
  });
  if (!is_replaced && !has_same_entries(fresh, workers)) {
    fail(ErrorCode::FailedPrecondition, "the table was already initialized with other contents");
  }
}

// It takes no lock, so neither table may be able to change any more.
bool LookupTable::has_same_entries(const LookupTable& other, Workers& workers) const {
  Pacer pacer(workers);
  const auto is_held = [&](const Rows::value_type& entry) {
    pacer.advance(steps_per_entry());
    const auto found = rows_.find(entry.first);
    return found != rows_.end() && identical(row_of(values_, found->second, value_size_),
                                             row_of(other.values_, entry.second, value_size_));
  };
  return other.rows_.size() == rows_.size() && std::ranges::all_of(other.rows_, is_held);
}

Tensors LookupTable::contents(Workers& workers) const {
  Tensor keys;
  Tensor values;
  read_in_parts(1, workers, [&](int64_t, int64_t) {
    if (!initialized_) fail(ErrorCode::FailedPrecondition, "the table is not initialized");
    const int64_t count = std::ssize(rows_);
    keys = row_of(keys_, 0, count * key_size_).reshaped(joined({count}, layout_.key_shape));
    values = row_of(values_, 0, count * value_size_).reshaped(joined({count}, layout_.value_shape));
  });
  return is_dense() ? buckets(keys, values, workers) : Tensors{keys, values};
}

// TensorFlow restores the array as it is, so each key must lie where its quadratic probing looks.
Tensors LookupTable::buckets(const Tensor& keys, const Tensor& values, Workers& workers) const {
  const auto entries = static_cast<double>(keys.dim(0));
  int64_t count = layout_.least_buckets;
  while ((count < kMaxElements) && (entries > static_cast<double>(count) * layout_.most_load)) {
    count *= 2;
  }
  const Tensor placed_keys = Tensor::empty(layout_.key_type, {count, key_size_});
  const Tensor placed_values = Tensor::zeros(layout_.value_type, {count, value_size_});
  fill(placed_keys, layout_.empty_key);
  std::vector<bool> taken(count);
  Pacer pacer(workers);
  for (int64_t row = 0; row < keys.dim(0); ++row) {
    auto bucket = static_cast<int64_t>(bucket_hash(row_of(keys, row, key_size_)) & (count - 1));
    int64_t probes = 1;
    for (; taken[bucket]; ++probes) bucket = (bucket + probes) & (count - 1);
    pacer.advance(probes + steps_per_entry());
    taken[bucket] = true;
    copy_elements(placed_keys, bucket * key_size_, keys, row * key_size_, key_size_);
    copy_elements(placed_values, bucket * value_size_, values, row * value_size_, value_size_);
  }
  return {placed_keys, placed_values};
}

void load_vocabulary(LookupTable& table, std::string_view text, const VocabularyFormat& format,
                     Workers& workers) {
  require(format.delimiter.size() == 1, "the delimiter must be one byte");
  require(std::min(format.key_column, format.value_column) >= kWholeLine,
          "key_index and value_index must be at least {}", kWholeLine);
  std::string cleaned(text);
  std::erase(cleaned, '\r');
  Tokens lines = split_at(cleaned, "\n", -1);
  if (lines.back().empty()) lines.pop_back();
  require(format.lines <= std::ssize(lines), "vocab_size is {}, but the file has {} lines",
          format.lines, lines.size());
  if (format.lines >= 0) lines.resize(format.lines);
  Pacer pacer(workers);
  const auto read_column = [&](int64_t column, DType dtype) {
    Tensor result = Tensor::empty(dtype, {std::ssize(lines)});
    for (int64_t i = 0; i < result.size(); ++i) {
      pacer.advance();
      require(!lines[i].empty(), "line {} of the vocabulary is empty", i + 1);
      if (column == kLineNumber) {
        parse_element(std::to_string(i + format.first_number), result, i);
      } else if (column == kWholeLine) {
        parse_element(lines[i], result, i);
      } else {
        const Tokens fields = split_at(lines[i], format.delimiter, -1);
        require(column < std::ssize(fields), "line {} of the vocabulary has no column {}", i + 1,
                column);
        parse_element(fields[column], result, i);
      }
    }
    return result;
  };
  table.assign(read_column(format.key_column, table.layout().key_type),
               read_column(format.value_column, table.layout().value_type), workers);
}

}  // namespace headrace::kernels
