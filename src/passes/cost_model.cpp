#include "passes/cost_model.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/micro_kernels.h"
#include "base/sharing.h"

namespace headrace::passes {
namespace {

// Cycles to write a byte past the second-level cache and read it again.
constexpr double kPerStoredByte = 0.25;
// Cycles to start a tile.
constexpr double kPerTile = 2000;
// Cycles to hand a product to other threads, wait for them, and fetch what they wrote.
constexpr double kPerForkAndJoin = 3000;
// No loop is given a thread for a trip of fewer cycles.
constexpr double kLeastTrip = 1000;
// Bytes in a cycle, from a core's own cache and from the shared one.
constexpr double kOwnBandwidth = 32;
constexpr double kSharedBandwidth = 16;

// A transformed element costs as much as this many multiplications.
constexpr double kPerTransformed = 16;
// Winograd's products run less well than a direct one, so it must promise this much.
constexpr double kWinogradMargin = 0.8;
// With fewer pieces, threads would finish far apart.
constexpr double kFewestPieces = 8;
constexpr int64_t kTilesToShare = 64;
// A step over fewer positions costs more to start than to run.
constexpr int64_t kShortestTile = 256;
// Each block of scores copies the keys and values into panels, which this many rows repay.
constexpr int64_t kFewestScoreRows = 48;
// An online softmax finds each row's maximum and total in each block, which this many keys repay.
constexpr int64_t kFewestKeys = 512;
// The shared cache is taken to hold this many times as much as a core's own.
constexpr int64_t kSharedCacheFactor = 32;
// Unless its positions are costly: this many cycles hide the start of a step's kernels.
constexpr double kLeastStepOfTile = 400;

constexpr int64_t kLargestCopiedState = 128;  // In bytes for each position.
constexpr int64_t kLongestRow = 16384;
// Philox gives up to this many numbers at once, of which a lone draw keeps one.
constexpr double kDrawsInBlock = 4;

}  // namespace

bool CostModel::favours_narrow_weights(const LayerShape& layer) {
  const int64_t depth = layer.taps * layer.channels;
  return std::min(depth, layer.columns) >= 16 && depth * layer.columns >= 4096;
}

// In float32 multiplications. The slowest instruction for bytes does two for each of those.
bool CostModel::favours_bytes(const LayerShape& layer) {
  constexpr int64_t kPerActivation = 10;
  constexpr int64_t kPerResult = 4;
  const int64_t channels = round_up(layer.channels, 4);
  const int64_t in_bytes = layer.taps * channels * layer.columns / 2 +
                           kPerActivation * layer.pixels_read * channels +
                           kPerResult * layer.columns;
  return favours_narrow_weights(layer) &&
         5 * in_bytes < 4 * layer.taps * layer.channels * layer.columns;
}

// It takes two thirds of the time for each term, but may need more channels of zeros.
bool CostModel::favours_headroom(const LayerShape& layer) const {
  const MicroKernel* kernel = fastest_micro_kernel(cpu_.features, DType::I8, DType::I32, true);
  return kernel != nullptr && kernel->needs_headroom &&
         2 * round_up(layer.channels, kernel->terms_at_once()) < 3 * round_up(layer.channels, 4);
}

bool CostModel::favours_narrow_table(int64_t rows, int64_t row_length) {
  return row_length >= 16 && rows * row_length >= 1 << 20;
}

bool CostModel::waits_for_weights(int64_t rows, int64_t weights) const {
  return rows <= lanes() / 2 && 4 * weights >= cpu_.l2_bytes / 2;
}

bool CostModel::overflows_caches(double bytes) const {
  return bytes >= static_cast<double>(threads_ * cpu_.l2_bytes);
}

bool CostModel::keeps_filter(int64_t weights) const { return weights * 4 <= cpu_.l2_bytes / 2; }

bool CostModel::keeps_tile(const LayerWork& tile) const { return tile.bytes <= cpu_.l2_bytes; }

double CostModel::cycles_of(const LayerWork& work) const {
  return (work.products / 3 + work.taps) / lanes();
}

double CostModel::cycles_whole(const LayerWork& image, double images) const {
  return (cycles_of(image) + kPerStoredByte * static_cast<double>(image.bytes)) * images / threads_;
}

double CostModel::cycles_in_tiles(const LayerWork& tile, double tiles) const {
  // Threads seldom finish together, which costs about half a tile.
  return (cycles_of(tile) + kPerTile) * (std::ceil(tiles / threads_) + 0.5);
}

bool CostModel::may_repay_transforms(int64_t inputs, int64_t outputs) {
  return 2 * static_cast<double>(std::min(inputs, outputs)) >= kPerTransformed;
}

// A product with fewer rows waits for its weights, and longer if they are made in each call.
double CostModel::rows_hiding_weights(bool are_constant) const {
  return (are_constant ? 2 : 8) * lanes();
}

double CostModel::cost_to_beat(const ConvolutionWork& work) const {
  return kWinogradMargin * 9 * static_cast<double>(work.inputs * work.outputs) *
         std::max(work.pixels, rows_hiding_weights(work.has_constant_filter));
}

double CostModel::winograd_cost(const ConvolutionWork& work, int64_t side, double tiles) const {
  const double products = static_cast<double>(work.inputs * work.outputs) *
                          std::max(tiles, rows_hiding_weights(work.has_constant_filter));
  const double transforms =
      kPerTransformed * tiles * static_cast<double>(work.inputs + work.outputs);
  return static_cast<double>((side + 2) * (side + 2)) * (products + transforms);
}

bool CostModel::favours_scattering(int64_t scattered_tiles, int64_t tiles) {
  return 3 * scattered_tiles <= 2 * tiles;
}

int64_t CostModel::tiles_for_weights(int64_t weights) const {
  // A product keeps three quarters of the registers as sums, a few vectors wide.
  const int64_t rows_at_once =
      cpu_.vector_registers * 3 / 4 / (cpu_.vector_registers >= 32 ? 4 : 2);
  // The further the weights exceed the cache, the more each pass over them costs.
  return std::clamp(128 * weights / cpu_.l2_bytes, 3 * rows_at_once, 16 * rows_at_once);
}

int64_t CostModel::tiles_for_gradient() const { return std::lround(rows_hiding_weights(false)); }

bool CostModel::favours_pieces(double bytes, double pieces) const {
  return pieces >= kFewestPieces && bytes >= kFewestPieces * static_cast<double>(cpu_.l2_bytes);
}

bool CostModel::keeps_row(int64_t elements) { return elements <= kLongestRow; }

bool CostModel::needs_own_threads(int64_t terms) { return terms > kLongestRow / 4; }

bool CostModel::favours_transposing(int64_t cells, int64_t columns) {
  return columns >= 512 && cells >= 256 << 10;
}

bool CostModel::is_tiny(int64_t elements) { return elements <= 16; }

bool CostModel::favours_storing_draws(double read_out_of_order, int64_t draws) {
  return !is_tiny(draws) && kDrawsInBlock * read_out_of_order >= static_cast<double>(draws);
}

bool CostModel::is_long_run(int64_t elements) { return elements >= 32; }

bool CostModel::is_small_part(int64_t part, int64_t whole) {
  return whole >= 64 && 4 * part <= whole;
}

bool CostModel::is_worth_hoisting(int64_t elements, int64_t largest_source) {
  return elements <= std::max<int64_t>(largest_source, 64);
}

bool CostModel::favours_projection(int64_t rows_in_step, int64_t elements_in_all_steps) {
  // A tall product runs at full speed already, and a huge result costs more memory than it saves.
  return rows_in_step < 256 && elements_in_all_steps <= 1 << 24;
}

bool CostModel::favours_drawing_by_rows(int64_t table, int64_t row) {
  return table >= 1 << 16 && row >= kShortestTile;
}

bool CostModel::favours_running_all_arms(double instructions, int64_t copied) {
  return instructions <= 256 + static_cast<double>(copied) / 8;
}

bool CostModel::repays_compiling(double operations) { return operations > 4e6; }

int64_t CostModel::fewest_positions_to_tile() { return 4 * kShortestTile; }

int64_t CostModel::longest_tile(int64_t bytes_per_position, int64_t positions) const {
  // The rest of the cache holds what each step computes on the way.
  const int64_t cached = cpu_.l1_bytes * 5 / 8 / std::max<int64_t>(bytes_per_position, 1);
  const int64_t shared = positions > 0 ? positions / kTilesToShare : 2 * kShortestTile;
  return std::clamp(std::min(cached, shared), kShortestTile, 8 * kShortestTile);
}

bool CostModel::favours_speculation(const Extent& positions, int64_t bytes,
                                    double instructions) const {
  // Each round copies the state, which must not be a record of every step. An exit wastes up to an
  // eighth of the steps, and tiles save the part of the state's traffic that prefetching misses.
  const double wasted = instructions / (2 * lanes()) / 8;
  const double saved = static_cast<double>(bytes) * kPerStoredByte / 4;
  return bytes <= kLargestCopiedState && wasted < saved && positions * bytes > cpu_.l2_bytes;
}

int64_t CostModel::short_tile(int64_t positions, double instructions, int64_t trips) const {
  const double each = instructions / (2 * lanes());
  const double step = each * static_cast<double>(positions);
  // The threads can share the kernels of a long step, and are not woken for a short loop.
  const bool is_brief = trips >= 0 && step * static_cast<double>(trips) < 8 * kPerForkAndJoin;
  if (step < 2 * kLeastStepOfTile || step > 8 * kLeastSharedCycles || is_brief) return 0;
  const int64_t run = 4 * static_cast<int64_t>(lanes());  // What a kernel computes at once.
  const int64_t shortest = std::max(run, static_cast<int64_t>(std::ceil(kLeastStepOfTile / each)));
  if (2 * shortest > positions) return 0;
  // Equal tiles are best if they start on a block of draws and leave few lanes idle. Otherwise two
  // run side by side.
  for (int64_t tiles = 8; tiles >= 2; tiles -= 2) {
    const int64_t length = positions / tiles;
    if (positions % (4 * tiles) == 0 && length >= shortest && 10 * (-length & (run - 1)) <= length)
      return length;
  }
  return (positions + run) / (2 * run) * run;
}

bool CostModel::may_repeat_in_tiles(int64_t shared, int64_t own) {
  return shared <= std::max(own, kShortestTile);
}

int64_t CostModel::most_recorded_terms() const { return 8 * cpu_.l2_bytes; }

std::optional<int64_t> CostModel::fewest_scores_to_tile(const ScoreWork& work) const {
  const auto bytes = static_cast<double>(work.element_bytes);
  const double lanes = cpu_.vector_bytes / bytes;
  const double added =
      static_cast<double>(work.repeated_width + work.repeated_steps) / (2 * lanes) +
      static_cast<double>(work.width) * bytes / kSharedBandwidth / kFewestScoreRows;
  // A pass either writes or reads. Main memory is about a quarter as fast as the shared cache.
  const double saved = work.passes * bytes * kPerStoredByte / 2;
  const int64_t cached = cpu_.l2_bytes / work.element_bytes;
  if (added < saved) return cached;
  if (added < 4 * saved) return kSharedCacheFactor * cached;
  return std::nullopt;
}

bool CostModel::overflows_own_cache(size_t bytes) const {
  return std::cmp_greater(bytes, cpu_.l2_bytes);
}

Extent CostModel::rows_of_scores(const Extent& row_bytes) const {
  // The other half of the cache holds the keys and values.
  return greater(cpu_.l2_bytes / 2 / row_bytes, 2 * kFewestScoreRows);
}

int64_t CostModel::parts_of_head(int64_t rows, int64_t row_bytes) const {
  const int64_t fewest = ceil_div(rows, rows_of_scores(row_bytes).fixed());
  for (int64_t parts = fewest; parts <= 2 * fewest; ++parts) {
    if (rows % parts == 0) return parts;
  }
  return 1;
}

Extent CostModel::keys_held(const Extent& keys) const {
  return keys >= 2 * kFewestKeys ? Extent(kFewestKeys) : keys;
}

std::optional<Extent> CostModel::keys_in_block(const Extent& rows, const Extent& keys,
                                               int64_t element_bytes) const {
  const int64_t cached = cpu_.l2_bytes / element_bytes;
  if (rows * keys < cached || keys < 2 * kFewestKeys) return std::nullopt;
  const Extent blocks = ceil_div(keys, greater(cached / 2 / rows, kFewestKeys));
  return lesser(greater(round_up(ceil_div(keys, greater(blocks, 1)), 16), 16), keys);
}

int64_t CostModel::fewest_heads_to_share() { return std::lround(kFewestPieces); }

double CostModel::cycles_of(const Trip& trip, int threads) const {
  double bytes = 0;
  for (const TripProduct& product : trip)
    bytes += static_cast<double>(product.weights * product.element_bytes);
  // Weights stay in a core's cache from trip to trip only if they all fit, with room to spare.
  const auto cycles_on = [&](const TripProduct& product, double cores) {
    const bool stays = bytes / cores <= 0.75 * static_cast<double>(cpu_.l2_bytes);
    const double per_byte = std::max(1 / (stays ? kOwnBandwidth : kSharedBandwidth),
                                     static_cast<double>(product.rows) / (2 * cpu_.vector_bytes));
    return static_cast<double>(product.weights * product.element_bytes) * per_byte / cores;
  };
  double cycles = 0;
  for (const TripProduct& product : trip) {
    const double alone = cycles_on(product, 1);
    const double cores = std::clamp<double>(std::ceil(alone / kLeastSharedCycles), 1, threads);
    cycles += std::min(alone, cycles_on(product, cores) + kPerForkAndJoin);
  }
  return cycles;
}

bool CostModel::is_worth_a_thread(const Trip& trip) const {
  return threads_ > 1 && cycles_of(trip, 1) >= kLeastTrip;
}

int64_t CostModel::rows_for_each_thread(const Trip& trip) const {
  // With fewer rows, each addition to a sum waits for the last.
  constexpr int64_t kFewestRows = 4;
  Trip part = trip;
  for (TripProduct& product : part) product.rows = ceil_div(product.rows, threads_);
  const bool pays = is_worth_a_thread(part) && part[0].rows >= kFewestRows &&
                    cycles_of(part, 1) < cycles_of(trip, threads_);
  return pays ? part[0].rows : 0;
}

int64_t CostModel::trips_in_round(int64_t trips) {
  // Longer rounds meet less often, but leave threads idle for longer at the start and the end.
  return std::lround(std::sqrt(static_cast<double>(trips) / 2));
}

bool CostModel::favours_overlap(std::span<const Trip> loops, int64_t trips) const {
  double in_turn = 0;
  double total = 0;
  double longest = 0;
  for (const Trip& trip : loops) {
    in_turn += cycles_of(trip, threads_);
    total += cycles_of(trip, 1);
    longest = std::max(longest, cycles_of(trip, 1));
  }
  const int64_t lag = (std::ssize(loops) - 1) * trips_in_round(trips);
  return std::max(longest, total / threads_) * static_cast<double>(trips + lag) <
         in_turn * static_cast<double>(trips);
}

}  // namespace headrace::passes
