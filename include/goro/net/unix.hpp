// Unix stream sockets. An address is a path, or "@name" in Linux's abstract namespace. See
// io/stream.hpp and socket.hpp for reading, writing and closing.
#pragma once

#include <goro/net/socket.hpp>

#include <sys/stat.h>
#include <sys/un.h>

namespace goro {
namespace detail {

struct unix_address {
  static result<unix_address> parse(std::string_view path) {
    unix_address made;
    if (path.empty() || path.find('\0') != std::string_view::npos) {
      return std::errc::invalid_argument;
    }
    if (path.size() >= sizeof made.storage.sun_path) return std::errc::filename_too_long;
    path.copy(made.storage.sun_path, path.size());
    if (path.front() == '@') made.storage.sun_path[0] = '\0';
    made.size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
    return made;
  }

  [[nodiscard]] const sockaddr* native() const noexcept {
    return reinterpret_cast<const sockaddr*>(&storage);
  }

  sockaddr_un storage{AF_UNIX, {}};
  socklen_t size = 0;
};

/// Removes a listener's file once, unless something else has taken its place.
class socket_file : public counted {
 public:
  /// It is made before the file, so that a lack of memory cannot leave that behind.
  explicit socket_file(std::string_view path) : path_(path) {}
  socket_file(const socket_file&) = delete;
  socket_file& operator=(const socket_file&) = delete;
  ~socket_file() { remove(); }

  void claim() noexcept {
    identity_ = identify();
    removed_.store(false);
  }

  void remove() noexcept {
    if (!removed_.exchange(true) && identify() == identity_) ::unlink(path_.c_str());
  }

 private:
  [[nodiscard]] std::pair<dev_t, ino_t> identify() const noexcept {
    struct stat status{};
    ::lstat(path_.c_str(), &status);
    return {status.st_dev, status.st_ino};
  }

  const std::string path_;
  std::pair<dev_t, ino_t> identity_;
  atomic<bool> removed_{true};
};

}  // namespace detail

namespace net {

class unix_stream : public detail::stream_socket {
 public:
  using stream_socket::stream_socket;

  /// Takes over a connected socket and makes it non-blocking. On failure it is not taken.
  static result<unix_stream> adopt(int fd) {
    return detail::adopt_socket<unix_stream>(fd, false, detail::socket_use::stream);
  }
};

class unix_listener
    : public detail::listening_socket<unix_stream, detail::descriptor::role::other> {
 public:
  explicit unix_listener(detail::shared<detail::descriptor> socket,
                         detail::shared<detail::socket_file> file = {}) noexcept
      : listening_socket(std::move(socket)), file_(std::move(file)) {}

  /// Takes over a listening socket and makes it non-blocking. Its file is never removed.
  static result<unix_listener> adopt(int fd) {
    return detail::adopt_socket<unix_listener>(fd, false, detail::socket_use::listener);
  }

  /// Also removes the file that `listen_unix` made, as dropping the last copy does.
  void close() const noexcept {
    if (file_) file_->remove();
    listening_socket::close();
  }

 private:
  detail::shared<detail::socket_file> file_;
};

/// Gives `std::errc::address_in_use` if the path exists, even as a dead server's socket.
inline result<unix_listener> listen_unix(std::string_view path) {
  using namespace detail;
  const result<unix_address> where = unix_address::parse(path);
  if (!where) return where.error();
  result<unique_fd> socket = open_socket(AF_UNIX, SOCK_STREAM);
  if (!socket) return socket.error();
  shared<socket_file> file(path.front() == '@' ? nullptr : new socket_file(path));
  if (::bind(socket->get(), where->native(), where->size) != 0) return os_error();
  if (file) file->claim();
  if (::listen(socket->get(), INT_MAX) != 0) return os_error();
  return unix_listener(share_descriptor(std::move(*socket), descriptor::role::listener),
                       std::move(file));
}

}  // namespace net

namespace detail {

GORO_ON_DEMAND
task<result<net::unix_stream>> dial_path(result<unix_address> peer) {
  if (!peer) co_return peer.error();
  result<unique_fd> fd = open_socket(AF_UNIX, SOCK_STREAM);
  if (!fd) co_return fd.error();
  const shared<descriptor> socket = share_descriptor(std::move(*fd));
  const result<> connected = co_await detail::connect(socket, peer->native(), peer->size);
  if (!connected) co_return connected.error();
  co_return net::unix_stream(socket);
}

}  // namespace detail

namespace net {

/// Connects, and waits if the listener's queue is full.
GORO_ON_DEMAND
task<result<unix_stream>> dial_unix(std::string_view path) {
  return detail::dial_path(detail::unix_address::parse(path));
}

}  // namespace net
}  // namespace goro
