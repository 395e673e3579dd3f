// Loads RE2 where it cannot meet TensorFlow's copy.
//
// TensorFlow exports another release of RE2 to the whole process, and its functions would stand in
// for those of a shared RE2 that was linked in the usual way. Debian's static RE2 is not
// position-independent, so it cannot be hidden inside libheadrace.so as LLVM is. Hence a small
// module links RE2, and is loaded in isolation: it and RE2 prefer their own symbols, and nothing
// else sees them.

#include "kernels/text/regex.h"

#include <array>
#include <atomic>

#include "base/error.h"
#include "base/fork.h"
#include "base/text.h"
#include "kernels/text/unicode_versions.h"
#include "platform/shared_library.h"

namespace headrace::kernels {
namespace {

using NewRegex = decltype(&headrace_new_regex);

// NOLINTNEXTLINE(*-avoid-non-const-global-variables)
std::atomic<NewRegex> loaded_entry{nullptr};

NewRegex load_entry() {
  using platform::SharedLibrary;
  const auto module = SharedLibrary::isolated(platform::beside_this_library("headrace_re2.so"));
  const auto entry = module.find<NewRegex>("headrace_new_regex");
  if (entry == nullptr) {
    fail(ErrorCode::Unimplemented, "regular expressions need RE2, which could not be loaded: {}",
         SharedLibrary::last_error());
  }
  return entry;
}

/// RE2 takes locks that a `fork` knows nothing of. Those that the whole process shares are taken
/// while a pattern is compiled or freed, so a `fork` waits for that. A match takes only the locks
/// of its own pattern, and may last for minutes after its caller has given up on it, so a `fork`
/// does not wait for it. Instead the child compiles the pattern again, and never touches the
/// parent's copy, not even to free it.
///
/// Threads that share a compiled pattern take turns at its lock in every match, so they have
/// copies.
class ForkSafeRegex final : public Regex {
 public:
  explicit ForkSafeRegex(std::string_view pattern) : pattern_(pattern) {}
  ~ForkSafeRegex() override {
    for (const Compiled* compiled : copies_) {
      if (compiled != nullptr && compiled->generation == fork_generation()) delete compiled;
    }
  }

  std::string_view error() const override { return for_this_thread().error(); }
  bool matches(std::string_view text) const override { return for_this_thread().matches(text); }
  std::string replace(std::string_view text, std::string_view rewrite, bool all) const override {
    return for_this_thread().replace(text, rewrite, all);
  }
  std::optional<Match> find(std::string_view text) const override {
    return for_this_thread().find(text);
  }

 private:
  struct Compiled {
    explicit Compiled(std::string_view pattern) {
      const ForkDelay no_fork;
      // Threads that race here all open the same module.
      if (loaded_entry.load() == nullptr) loaded_entry.store(load_entry());
      regex.reset(loaded_entry.load()(pattern));
    }
    ~Compiled() {
      const ForkDelay no_fork;
      regex.reset();
    }

    std::unique_ptr<const Regex> regex;
    uint32_t generation = fork_generation();
  };

  const Regex& for_this_thread() const {
    static constinit std::atomic<size_t> threads_seen = 0;
    thread_local const size_t own_copy = threads_seen++ % kCopies;
    std::atomic<const Compiled*>& slot = copies_[own_copy];
    const Compiled* known = slot.load();
    if (known != nullptr && known->generation == fork_generation()) return *known->regex;
    auto fresh = std::make_unique<const Compiled>(pattern_);
    // If another thread was quicker, the exchange puts that thread's copy in `known`.
    if (slot.compare_exchange_strong(known, fresh.get())) known = fresh.release();
    return *known->regex;
  }

  static constexpr size_t kCopies = 8;

  std::string pattern_;
  mutable std::array<std::atomic<const Compiled*>, kCopies> copies_{};
};

}  // namespace

std::shared_ptr<const Regex> compile_regex(std::string_view pattern) {
  std::shared_ptr<const Regex> regex = std::make_shared<ForkSafeRegex>(pattern);
  require(regex->error().empty(), "invalid pattern {}: {}", in_quotes(pattern), regex->error());
  const std::string listed = with_categories_listed(pattern);
  if (listed == pattern) return regex;
  std::shared_ptr<const Regex> exact = std::make_shared<ForkSafeRegex>(listed);
  return exact->error().empty() ? exact : regex;  // The lists may just pass RE2's limit on size.
}

}  // namespace headrace::kernels
