#include "kernels/arrays/lookup_table.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>

#include "base/hash.h"
#include "kernels/interrupts.h"
#include "kernels/text/hashing.h"
#include "kernels/text/number_text.h"
#include "kernels/text/strings.h"

namespace headrace::kernels {
namespace {

constexpr int64_t kFoundTogether = 32;

Tensor row_of(const Tensor& rows, int64_t number, int64_t size) {
  Tensor row = Tensor::empty(rows.dtype(), {size});
  copy_elements(row, 0, rows, number * size, size);
  return row;
}

uint64_t hash_with_text(uint64_t hash, std::string_view text) {
  return hash_mix(hash, std::hash<std::string_view>()(text));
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

// Hashes and compares the keys of a tensor, which must outlive it.
class LookupTable::KeyReader {
 public:
  KeyReader(const LookupTable& table, const Tensor& keys)
      : keys_(&keys), size_(table.key_size_), bytes_(size_ * size_of(table.layout_.key_type)) {
    require(keys.dtype() == table.layout_.key_type, "the table's keys are {}, not {}",
            table.layout_.key_type, keys.dtype());
    require(keys.size() % size_ == 0, "keys of shape {} do not fit the table", keys.shape());
  }

  const Tensor& tensor() const { return *keys_; }
  int64_t count() const { return keys_->size() / size_; }
  /// Whether keys with the same hash are always the same.
  bool is_hash_exact() const { return !is_text() && (bytes_ == 4 || bytes_ == 8); }

  uint64_t hash(int64_t position) const {
    if (is_hash_exact()) {
      uint64_t number = 0;
      bytes_ == 8 ? std::memcpy(&number, start(*keys_, position), 8)
                  : std::memcpy(&number, start(*keys_, position), 4);
      // Each of these steps can be undone.
      constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
      number *= kOdd;
      return (number ^ (number >> 32)) * kOdd;
    }
    if (!is_text()) return hash_with_text(0, {start(*keys_, position), bytes_});
    uint64_t result = 0;
    for (const std::string& part : strings(*keys_, position)) result = hash_with_text(result, part);
    return result;
  }

  /// Compares with a key of another tensor of the table's keys.
  bool equals(int64_t position, const Tensor& others, int64_t other) const {
    if (is_text()) return std::ranges::equal(strings(*keys_, position), strings(others, other));
    return std::memcmp(start(*keys_, position), start(others, other), bytes_) == 0;
  }

  const char* start(const Tensor& keys, int64_t position) const {
    return static_cast<const char*>(keys.raw()) + position * bytes_;
  }

 private:
  bool is_text() const { return keys_->dtype() == DType::String; }
  std::span<const std::string> strings(const Tensor& keys, int64_t position) const {
    return {static_cast<const std::string*>(keys.raw()) + position * size_,
            static_cast<size_t>(size_)};
  }

  const Tensor* keys_;
  int64_t size_;
  size_t bytes_;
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
    require(marker.dtype() == layout_.key_type, "the table's keys are {}, not {}", layout_.key_type,
            marker.dtype());
  }
}

Shape LookupTable::values_shape(const Shape& keys) const {
  const int rank = static_cast<int>(keys.size());
  const int leading = rank - static_cast<int>(layout_.key_shape.size());
  require(leading >= 0 && subshape(keys, leading, rank) == layout_.key_shape,
          "keys of shape {} do not end with the table's {}", keys, layout_.key_shape);
  return joined(subshape(keys, 0, leading), layout_.value_shape);
}

bool LookupTable::is_marker(const KeyReader& keys, int64_t position) const {
  return (layout_.empty_key.defined() && keys.equals(position, layout_.empty_key, 0)) ||
         (layout_.deleted_key.defined() && keys.equals(position, layout_.deleted_key, 0));
}

int64_t LookupTable::row_with(const KeyReader& keys, int64_t position, uint64_t hash) const {
  return rows_.find(
      hash, [&](int64_t row) { return keys.is_hash_exact() || keys.equals(position, keys_, row); });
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
  // Readings of a mutable table that take their turn wait for each other, so short ones take none.
  const int64_t part = entries_per_part();
  if (count <= (layout_.is_mutable ? part : 1)) {
    const ForkDelay no_fork;
    const std::shared_lock lock(mutex_);
    if (!is_half_changed_) {
      visit(0, count);
      return;
    }
  }
  // A table that is not mutable stays as it is once it can be read.
  const auto turn = layout_.is_mutable ? take_turn() : std::unique_lock<AbandonableMutex>();
  const auto read = [&](int64_t first, int64_t end) {
    for (int64_t begin = first; begin == first || begin < end; begin += part) {
      if (begin > first) workers.poll();
      const ForkDelay no_fork;
      const std::shared_lock lock(mutex_);
      visit(begin, std::min(end, begin + part));
    }
  };
  if (count == 0) return read(0, 0);
  workers.parallel_for(count, 20 + static_cast<double>(key_size_ + value_size_) / 4, read);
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
  read_in_parts(1, alone, [&](int64_t, int64_t) { count = rows_.size(); });
  return count;
}

bool LookupTable::is_initialized() const {
  const ForkDelay no_fork;
  const std::shared_lock lock(mutex_);
  return initialized_;
}

void LookupTable::find(const Tensor& keys, const Tensor& otherwise, const Tensor& values,
                       Workers& workers) const {
  const KeyReader reader(*this, keys);
  check_values(keys, values);
  require(
      otherwise.size() == 1 || otherwise.size() == value_size_ || otherwise.size() == values.size(),
      "a default of shape {} does not fit values of shape {}", otherwise.shape(), values.shape());
  require(otherwise.dtype() == values.dtype(), "the table's values are {}, but the default is {}",
          values.dtype(), otherwise.dtype());
  read_in_parts(reader.count(), workers, [&](int64_t begin, int64_t end) {
    if (!initialized_) fail(ErrorCode::FailedPrecondition, "the table is not initialized");
    for (int64_t first = begin; first < end; first += kFoundTogether) {
      find_some(reader, first, std::min(end, first + kFoundTogether), otherwise, values);
    }
  });
}

LookupTable::TextReader::TextReader(const LookupTable& table)
    : table_(&table), is_settled_(!table.layout_.is_mutable && table.is_initialized()) {
  require(table.layout_.key_type == DType::String && table.layout_.value_type == DType::I64 &&
              table.key_size_ == 1 && table.value_size_ == 1,
          "the table must map strings to int64, but maps {} to {}", table.layout_.key_type,
          table.layout_.value_type);
}

int64_t LookupTable::TextReader::find(std::string_view key, int64_t otherwise) const {
  int64_t value = otherwise;
  const auto read = [&](int64_t, int64_t) {
    if (!table_->initialized_) fail(ErrorCode::FailedPrecondition, "the table is not initialized");
    const auto* keys = static_cast<const std::string*>(table_->keys_.raw());
    const int64_t row = table_->rows_.find(hash_with_text(0, key),
                                           [&](int64_t other) { return keys[other] == key; });
    if (row != RowIndex::kNone) value = static_cast<const int64_t*>(table_->values_.raw())[row];
  };
  Workers alone;
  is_settled_ ? read(0, 1) : table_->read_in_parts(1, alone, read);
  return value;
}

// Each stage prefetches what the next one reads, so that the keys' cache misses overlap.
void LookupTable::find_some(const KeyReader& keys, int64_t begin, int64_t end,
                            const Tensor& otherwise, const Tensor& values) const {
  const size_t value_bytes = value_size_ * size_of(values.dtype());
  const auto* stored = static_cast<const char*>(values_.raw());
  std::array<uint64_t, kFoundTogether> hashes;
  std::array<int64_t, kFoundTogether> rows;
  for (int64_t i = 0; i < end - begin; ++i) {
    hashes[i] = keys.hash(begin + i);
    rows_.prefetch(hashes[i]);
  }
  const bool is_hash_exact = keys.is_hash_exact();
  for (int64_t i = 0; i < end - begin; ++i) {
    rows[i] = rows_.find(hashes[i], [](int64_t) { return true; });
    const int64_t row = std::max<int64_t>(rows[i], 0);
    __builtin_prefetch(stored + row * value_bytes);
    if (!is_hash_exact) __builtin_prefetch(keys.start(keys_, row));
  }
  const bool is_one_word =
      value_size_ == 1 && is_plain(values.dtype()) && (value_bytes == 4 || value_bytes == 8);
  const bool has_own_defaults = otherwise.size() == values.size();
  for (int64_t i = begin; i < end; ++i) {
    const int64_t row = is_hash_exact ? rows[i - begin] : row_with(keys, i, hashes[i - begin]);
    const bool is_found = row != RowIndex::kNone;
    if (is_dense() && !is_found && is_marker(keys, i)) {
      fail("the table's empty_key and deleted_key cannot be keys");
    }
    const Tensor& from = is_found ? values_ : otherwise;
    const int64_t place = is_found ? row : has_own_defaults ? i : 0;
    if (is_one_word) {
      const char* source = static_cast<const char*>(from.raw()) + place * value_bytes;
      char* target = static_cast<char*>(values.raw()) + i * value_bytes;
      value_bytes == 8 ? std::memcpy(target, source, 8) : std::memcpy(target, source, 4);
    } else if (from.size() >= value_size_) {
      copy_elements(values, i * value_size_, from, place * value_size_, value_size_);
    } else {
      fill(elements_at(values, i * value_size_, value_size_), otherwise);
    }
  }
}

void LookupTable::put(const KeyReader& reader, const Tensor& values, int64_t position) {
  const Tensor& keys = reader.tensor();
  if (rows_.size() == keys_.dim(0)) {
    for (Tensor* store : {&values_, &keys_}) {
      Shape shape = store->shape();
      shape[0] = 2 * rows_.size() + 16;
      const Tensor larger = Tensor::empty(store->dtype(), shape);
      copy_elements(larger, 0, *store, 0, store->size());
      *store = larger;
    }
  }
  const uint64_t hash = reader.hash(position);
  const int64_t found = row_with(reader, position, hash);
  const bool is_new = found == RowIndex::kNone;
  const int64_t row = is_new ? rows_.size() : found;
  if (!is_new && !layout_.is_mutable &&
      !identical(row_of(values_, row, value_size_), row_of(values, position, value_size_))) {
    fail(ErrorCode::FailedPrecondition, "the table has two values for key {}",
         summarize(row_of(keys, position, key_size_), -1));
  }
  copy_elements(keys_, row * key_size_, keys, position * key_size_, key_size_);
  copy_elements(values_, row * value_size_, values, position * value_size_, value_size_);
  if (is_new) rows_.add(hash, row);
}

void LookupTable::insert(const Tensor& keys, const Tensor& values, Workers& workers) {
  require(layout_.is_mutable, "the table is not mutable");
  const KeyReader reader(*this, keys);
  check_values(keys, values);
  change_in_parts(reader.count(), workers, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      require(!is_marker(reader, i), "the table's empty_key and deleted_key cannot be keys");
      put(reader, values, i);
    }
  });
}

void LookupTable::remove(const Tensor& keys, Workers& workers) {
  require(layout_.is_mutable, "the table is not mutable");
  const KeyReader reader(*this, keys);
  change_in_parts(reader.count(), workers, [&](int64_t begin, int64_t end) {
    const KeyReader stored(*this, keys_);
    for (int64_t i = begin; i < end; ++i) {
      const uint64_t hash = reader.hash(i);
      const int64_t hole = row_with(reader, i, hash);
      if (hole == RowIndex::kNone) continue;
      rows_.remove(hash, hole);
      // The last entry moves into the hole.
      const int64_t last = rows_.size();
      if (hole == last) continue;
      rows_.renumber(stored.hash(last), last, hole);
      copy_elements(keys_, hole * key_size_, keys_, last * key_size_, key_size_);
      copy_elements(values_, hole * value_size_, values_, last * value_size_, value_size_);
    }
  });
}

void LookupTable::assign(const Tensor& keys, const Tensor& values, Workers& workers) {
  const KeyReader reader(*this, keys);
  check_values(keys, values);
  LookupTable fresh(layout_);
  Pacer pacer(workers);
  for (int64_t i = 0; i < reader.count(); ++i) {
    pacer.advance(steps_per_entry());
    if (!is_marker(reader, i)) fresh.put(reader, values, i);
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
  const KeyReader theirs(other, other.keys_);
  for (int64_t entry = 0; entry < other.rows_.size(); ++entry) {
    pacer.advance(steps_per_entry());
    const int64_t row = row_with(theirs, entry, theirs.hash(entry));
    if (row == RowIndex::kNone ||
        !identical(row_of(values_, row, value_size_), row_of(other.values_, entry, value_size_))) {
      return false;
    }
  }
  return other.rows_.size() == rows_.size();
}

Tensors LookupTable::contents(Workers& workers) const {
  Tensor keys;
  Tensor values;
  read_in_parts(1, workers, [&](int64_t, int64_t) {
    if (!initialized_) fail(ErrorCode::FailedPrecondition, "the table is not initialized");
    const int64_t count = rows_.size();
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
