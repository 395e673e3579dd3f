#pragma once

#include <cstdint>
#include <memory>
#include <string>

namespace headrace {

/// Records what every model in the process does, from its construction until `stop`. Several may
/// record at once. Asking for a report stops it. The first report in a process takes a moment to
/// measure the machine.
class Profile {
 public:
  /// `title` says what is being profiled.
  explicit Profile(std::string title = {});
  Profile(const Profile&) = delete;
  Profile& operator=(const Profile&) = delete;
  ~Profile();

  void stop();

  /// Says what a part of the time outside headrace went to. Parts that add up to more than that
  /// time are scaled to fit. `key` is for JSON, and `name` for people.
  void add_outside_part(std::string key, std::string name, double seconds);
  /// Adds a paragraph that says what to change. `id` is for JSON.
  void add_finding(std::string id, std::string title, std::string evidence, std::string advice);

  /// Tables for a terminal, with at most `top` rows each.
  std::string text(int top = 15);
  std::string json();
  /// In Chrome's trace format, which Perfetto opens.
  std::string trace();
  /// A page that needs no other file.
  std::string html();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// While it lives, profiles count the calling thread's time as waiting for input.
class InputWait {
 public:
  InputWait();
  InputWait(const InputWait&) = delete;
  InputWait& operator=(const InputWait&) = delete;
  ~InputWait();

 private:
  int64_t begin_ = 0;
  int64_t accounted_ = 0;
};

}  // namespace headrace
