#pragma once

// The sockets on which a server listens.

#include <sys/types.h>

#include <memory>
#include <string>
#include <vector>

namespace headrace::serve {

/// A socket that has its address, but takes no connections until it is told to listen.
class BoundSocket {
 public:
  /// One for each address of `host`, as ServerOptions describes it. Throws an Error if the port is
  /// taken, or the host is not this machine.
  static std::vector<std::unique_ptr<BoundSocket>> for_tcp(const std::string& host, int port);
  /// Replaces an older socket at that path, but no other kind of file.
  static std::unique_ptr<BoundSocket> for_path(const std::string& path);

  BoundSocket(const BoundSocket&) = delete;
  BoundSocket& operator=(const BoundSocket&) = delete;
  /// Also removes a Unix socket's file, unless another server has replaced it.
  ~BoundSocket();

  /// Starts to listen, and gives the descriptor to the caller.
  int listen();
  int family() const { return family_; }

 private:
  BoundSocket(int family, std::string name);

  int descriptor_;
  int family_;
  /// For messages. A Unix socket's name is its path.
  std::string name_;
  ino_t inode_ = 0;
};

/// Whether the other end of a connected socket is on a loopback address or a Unix socket.
bool has_local_peer(int descriptor);

/// Raises the process's limit on open files as far as it may, and gives that limit.
int64_t raise_file_limit();

}  // namespace headrace::serve
