#include "kernels/signal/ctc.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <limits>
#include <map>
#include <numeric>
#include <queue>

#include "base/dispatch.h"
#include "kernels/interrupts.h"

namespace headrace::kernels {
namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

double log_sum(double a, double b) {
  if (a < b) std::swap(a, b);
  return b == kImpossible ? a : a + std::log1p(std::exp(b - a));
}

/// Gives the largest logit, and the logarithm of the sum of exponentials that are relative to it.
template <class T>
std::pair<double, double> softmax(std::span<const T> logits, T* probabilities) {
  const T largest = std::ranges::max(logits);
  double total = 0;
  for (size_t k = 0; k < logits.size(); ++k)
    total += probabilities[k] = std::exp(logits[k] - largest);
  const auto share = static_cast<T>(1 / total);
  for (size_t k = 0; k < logits.size(); ++k) probabilities[k] *= share;
  return {largest, std::log(total)};
}

// Log probabilities of the alignments that give a prefix, by how they end.
struct Odds {
  double blank = kImpossible;
  double label = kImpossible;
  double total = kImpossible;
};

struct Prefix {
  Prefix* parent = nullptr;
  int64_t label = -1;
  Odds before;
  Odds now;
  std::map<int64_t, Prefix*> children;

  bool in_beam() const { return now.total != kImpossible; }
  // Of reaching this prefix in a way that lets `next` start a new label.
  double ready_for(int64_t next) const { return next == label ? before.blank : before.total; }
};

// Prefixes enter and leave the beam in TensorFlow's order, which decides what survives.
class BeamSearch {
 public:
  explicit BeamSearch(int64_t width) : width_(width) {
    Prefix& root = prefixes_.emplace_back();
    root.now = {0, kImpossible, 0};
    beam_.push(&root);
  }

  void step(std::span<const double> frame, Pacer& pacer) {
    const std::vector<Prefix*> branches = take_best_first();
    for (Prefix* prefix : branches) prefix->before = prefix->now;
    for (Prefix* prefix : branches) {
      Odds& odds = prefix->now;
      if (prefix->parent != nullptr) {
        if (prefix->parent->in_beam()) {
          odds.label = log_sum(odds.label, prefix->parent->ready_for(prefix->label));
        }
        odds.label += frame[prefix->label];
      }
      odds.blank = prefix->before.total + frame.back();
      odds.total = log_sum(odds.blank, odds.label);
      beam_.push(prefix);
    }
    for (Prefix* prefix : branches) {
      pacer.advance(std::ssize(frame));
      if (!would_enter(prefix->before.total)) continue;
      for (int64_t label = 0; label + 1 < std::ssize(frame); ++label) {
        extend(*prefix, label, frame[label] + prefix->ready_for(label));
      }
    }
  }

  // Empties the beam.
  std::vector<Prefix*> take_best_first() {
    std::vector<Prefix*> sorted(beam_.size());
    for (size_t i = sorted.size(); i-- > 0; beam_.pop()) sorted[i] = beam_.top();
    return sorted;
  }

 private:
  struct Better {
    bool operator()(const Prefix* a, const Prefix* b) const { return a->now.total > b->now.total; }
  };

  bool would_enter(double total) const {
    return total > kImpossible && (std::ssize(beam_) < width_ || total > beam_.top()->now.total);
  }

  void extend(Prefix& parent, int64_t label, double total) {
    const auto known = parent.children.find(label);
    Prefix* child = known != parent.children.end() ? known->second : nullptr;
    if (child != nullptr && child->in_beam()) return;
    if (!would_enter(total)) {
      if (child != nullptr) child->before = {};
      return;
    }
    if (child == nullptr) {
      require_room(std::ssize(prefixes_), 4 * sizeof(Prefix));
      child = parent.children[label] = &prefixes_.emplace_back(Prefix{&parent, label});
    }
    if (std::ssize(beam_) == width_) {
      Prefix* worst = beam_.top();
      beam_.pop();
      worst->now = {};
    }
    child->now = {kImpossible, total, total};
    beam_.push(child);
  }

  int64_t width_;
  std::deque<Prefix> prefixes_;
  std::priority_queue<Prefix*, std::vector<Prefix*>, Better> beam_;  // The worst is on top.
};

// For each frame and state, the log probability of the frames before it on the way there. States
// are the labels with blanks around them; `backwards` walks both from their ends.
std::vector<double> arrivals(const Frames& frames, Shape states, bool merge_repeated,
                             bool backwards, Pacer& pacer) {
  if (backwards) std::reverse(states.begin(), states.end());
  const int64_t size = std::ssize(states);
  std::vector<double> odds(frames.count * size, kImpossible);
  std::fill_n(odds.begin(), std::min<int64_t>(size, 2), 0);
  for (int64_t t = 0; t + 1 < frames.count; ++t) {
    const auto frame = frames[backwards ? frames.count - 1 - t : t];
    pacer.advance(size);
    double* next = &odds[(t + 1) * size];
    for (int64_t s = 0; s < size; ++s) {
      const double leaving = odds[t * size + s] + frame[states[s]];
      const bool is_label = s % 2 == 1;
      if (merge_repeated || !is_label) next[s] = log_sum(next[s], leaving);
      if (s + 1 < size) next[s + 1] = log_sum(next[s + 1], leaving);
      if (is_label && s + 2 < size && !(merge_repeated && states[s + 2] == states[s])) {
        next[s + 2] = log_sum(next[s + 2], leaving);
      }
    }
  }
  if (backwards) std::reverse(odds.begin(), odds.end());
  return odds;
}

}  // namespace

Shape sequence_lengths(const Tensor& scores, const Tensor& lengths) {
  const int64_t batch = of_rank(scores, 3, "inputs").dim(1);
  require(scores.dim(2) > 0 && scores.dim(0) > 0, "the inputs are empty: {}", scores.shape());
  require(lengths.shape() == Shape{batch}, "sequence_length has shape {}, but the batch is {}",
          lengths.shape(), batch);
  Shape counts = to_ints(lengths);
  for (int64_t length : counts) {
    require(length >= 0 && length <= scores.dim(0), "a sequence length of {} is not in [0, {}]",
            length, scores.dim(0));
  }
  return counts;
}

std::vector<Frames> split_sequences(const Tensor& scores, const Tensor& lengths) {
  std::vector<Frames> sequences;
  for (int64_t length : sequence_lengths(scores, lengths)) {
    const int64_t classes = scores.dim(2);
    sequences.push_back({scores.data<double>() + sequences.size() * classes,
                         scores.dim(1) * classes, length, classes});
  }
  return sequences;
}

Decoded greedy_decode(const Frames& logits, int64_t blank, bool merge_repeated) {
  Decoded decoded;
  int64_t previous = -1;
  for (int64_t t = 0; t < logits.count; ++t) {
    const auto frame = logits[t];
    const int64_t best = std::max_element(frame.begin(), frame.end()) - frame.begin();
    decoded.score -= frame[best];
    if (best != blank && !(merge_repeated && best == previous)) decoded.labels.push_back(best);
    previous = best;
  }
  return decoded;
}

std::vector<Decoded> beam_decode(const Frames& log_probabilities, int64_t width, int64_t paths,
                                 bool merge_repeated, Workers& workers) {
  BeamSearch search(width);
  Pacer pacer(workers);
  for (int64_t t = 0; t < log_probabilities.count; ++t) {
    workers.poll();
    search.step(log_probabilities[t], pacer);
  }
  const std::vector<Prefix*> best = search.take_best_first();
  require(paths <= std::ssize(best), "{} paths were asked for, but the beam holds {}", paths,
          best.size());
  std::vector<Decoded> results(paths);
  for (int64_t i = 0; i < paths; ++i) {
    Shape& labels = results[i].labels;
    for (const Prefix* at = best[i]; at->parent != nullptr; at = at->parent) {
      if (!merge_repeated || at->label != at->parent->label) labels.push_back(at->label);
    }
    std::reverse(labels.begin(), labels.end());
    results[i].score = best[i]->now.total;
  }
  return results;
}

double ctc_loss(const Tensor& logits, int64_t sequence, int64_t count, const Shape& labels,
                bool merge_repeated, const Tensor& gradient, Workers& workers) {
  const int64_t classes = logits.dim(2);
  const auto start_of = [&](int64_t t) { return (t * logits.dim(1) + sequence) * classes; };
  // Only the blank and the labels need log probabilities, so the states count among those classes.
  Shape used = {classes - 1};
  Shape states = {0};
  for (int64_t label : labels) {
    const auto place = std::ranges::find(used, label) - used.begin();
    if (place == std::ssize(used)) used.push_back(label);
    states.insert(states.end(), {place, 0});
  }
  const int64_t size = std::ssize(states);
  require_room(count, 5 * size * sizeof(double));
  Pacer pacer(workers);
  std::vector<double> scores;
  visit_float(logits.dtype(), [&]<class T>(std::type_identity<T>) {
    for (int64_t t = 0; t < count; ++t, pacer.advance(classes)) {
      const std::span<const T> row(logits.data<T>() + start_of(t), classes);
      const auto [largest, logarithm] = softmax(row, gradient.data<T>() + start_of(t));
      for (int64_t k : used) scores.push_back((row[k] - largest) - logarithm);
    }
  });
  const Frames frames{scores.data(), std::ssize(used), count, std::ssize(used)};
  const std::vector<double> before = arrivals(frames, states, merge_repeated, false, pacer);
  const std::vector<double> after = arrivals(frames, states, merge_repeated, true, pacer);
  const auto through = [&](int64_t t, int64_t s) {
    return before[t * size + s] + frames[t][states[s]] + after[t * size + s];
  };
  double total = kImpossible;
  for (int64_t s = 0; s < size; ++s) total = log_sum(total, through(0, s));
  visit_float(logits.dtype(), [&]<class T>(std::type_identity<T>) {
    std::vector<double> shares(used.size());
    for (int64_t t = 0; t < count && total != kImpossible; ++t, pacer.advance(size)) {
      std::ranges::fill(shares, 0);
      for (int64_t s = 0; s < size; ++s) shares[states[s]] += std::exp(through(t, s) - total);
      T* row = gradient.data<T>() + start_of(t);
      for (size_t k = 0; k < used.size(); ++k)
        row[used[k]] = static_cast<T>(std::exp(frames[t][k]) - shares[k]);
    }
  });
  return -total;
}

}  // namespace headrace::kernels
