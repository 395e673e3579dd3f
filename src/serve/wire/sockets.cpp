#include "serve/wire/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace headrace::serve {
namespace {

[[noreturn]] void cannot_listen(const std::string& name, int error) {
  fail(ErrorCode::FailedPrecondition, "cannot listen on {}: {}", printable(name),
       std::generic_category().message(error));
}

std::vector<std::string> addresses_of(std::string host) {
  if (host == "localhost") return {"127.0.0.1", "::1"};
  if (host == "*") return {"0.0.0.0", "::"};
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return {host};
}

void set_flag(int descriptor, int level, int name, bool is_on) {
  const int value = is_on ? 1 : 0;
  setsockopt(descriptor, level, name, &value, sizeof value);
}

}  // namespace

BoundSocket::BoundSocket(int family, std::string name)
    : descriptor_(socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)),
      family_(family),
      name_(std::move(name)) {}

BoundSocket::~BoundSocket() {
  if (descriptor_ >= 0) close(descriptor_);
  struct stat file{};
  if (inode_ != 0 && lstat(name_.c_str(), &file) == 0 && file.st_ino == inode_)
    unlink(name_.c_str());
}

std::vector<std::unique_ptr<BoundSocket>> BoundSocket::for_tcp(const std::string& host, int port) {
  const std::vector<std::string> addresses = addresses_of(host);
  std::vector<std::unique_ptr<BoundSocket>> sockets;
  for (const std::string& address : addresses) {
    const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    addrinfo* list = nullptr;
    if (const int error = getaddrinfo(address.c_str(), std::to_string(port).c_str(), &hints, &list))
      fail("cannot find the host {}: {}", in_quotes(address), gai_strerror(error));
    const std::unique_ptr<addrinfo, void (*)(addrinfo*)> found(list, freeaddrinfo);
    std::unique_ptr<BoundSocket> bound(
        new BoundSocket(found->ai_family, fmt::format("port {} of {}", port, address)));
    const int descriptor = bound->descriptor_;
    if (descriptor >= 0) {
      set_flag(descriptor, SOL_SOCKET, SO_REUSEADDR, true);
      if (found->ai_family == AF_INET6)
        set_flag(descriptor, IPPROTO_IPV6, IPV6_V6ONLY, addresses.size() > 1);
    }
    if (descriptor >= 0 && bind(descriptor, found->ai_addr, found->ai_addrlen) == 0) {
      sockets.push_back(std::move(bound));
    } else if (sockets.empty() || errno == EADDRINUSE) {
      // Any other failure of the second address means that the machine has no IPv6.
      cannot_listen(bound->name_, errno);
    }
  }
  return sockets;
}

std::unique_ptr<BoundSocket> BoundSocket::for_path(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) cannot_listen(path, ENAMETOOLONG);
  path.copy(address.sun_path, path.size());
  struct stat file{};
  if (lstat(path.c_str(), &file) == 0) {
    if (!S_ISSOCK(file.st_mode)) cannot_listen(path, EEXIST);
    unlink(path.c_str());
  }
  std::unique_ptr<BoundSocket> bound(new BoundSocket(AF_UNIX, path));
  if (bind(bound->descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    cannot_listen(path, errno);
  if (lstat(path.c_str(), &file) == 0) bound->inode_ = file.st_ino;
  return bound;
}

int BoundSocket::listen() {
  if (::listen(descriptor_, SOMAXCONN) != 0) cannot_listen(name_, errno);
  return std::exchange(descriptor_, -1);
}

bool has_local_peer(int descriptor) {
  constexpr uint8_t kLoopbackNetwork = 127;
  sockaddr_storage peer{};
  socklen_t size = sizeof peer;
  if (getpeername(descriptor, reinterpret_cast<sockaddr*>(&peer), &size) != 0) return false;
  if (peer.ss_family == AF_INET)
    return ntohl(reinterpret_cast<sockaddr_in&>(peer).sin_addr.s_addr) >> 24 == kLoopbackNetwork;
  if (peer.ss_family != AF_INET6) return peer.ss_family == AF_UNIX;
  const in6_addr& address = reinterpret_cast<sockaddr_in6&>(peer).sin6_addr;
  return IN6_IS_ADDR_LOOPBACK(&address) ||
         (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == kLoopbackNetwork);
}

int64_t raise_file_limit() {
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit raised{limit.rlim_max, limit.rlim_max};
  if (setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  return static_cast<int64_t>(std::min<rlim_t>(limit.rlim_cur, INT32_MAX));
}

}  // namespace headrace::serve
