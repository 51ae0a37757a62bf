#include "launcher/io/link.h"

#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include "cluster/link_codec.h"

namespace muster::launcher {

template <class In, class Out>
Link<In, Out>::Link(EventLoop& loop, ByteStream stream, Handlers handlers)
    : in_(loop, std::move(stream.in)), out_(loop, std::move(stream.out)), handlers_(std::move(handlers)) {
  in_.when_readable([this] { receive(); });
}

template <class In, class Out>
void Link<In, Out>::send(const Out& message) {
  std::string frame;
  cluster::encode(message, frame);
  out_.write(frame);
}

template <class In, class Out>
void Link<In, Out>::receive() {
  std::array<char, cluster::kChunkSize> buffer;
  const ssize_t size = ::read(in_.fd(), buffer.data(), buffer.size());
  if (size == 0) return close(std::nullopt);
  if (size < 0 && errno != EAGAIN) return close(std::generic_category().message(errno));
  if (size > 0) received_.append(buffer.data(), size);

  std::string_view rest = received_;
  try {
    while (const std::optional<In> message = cluster::decode<In>(rest)) handlers_.on_message(*message);
  } catch (const cluster::LinkError& error) {
    return close(error.what());
  }
  received_.erase(0, received_.size() - rest.size());
  in_.when_readable([this] { receive(); });
}

template <class In, class Out>
void Link<In, Out>::close(const std::optional<std::string>& fault) {
  std::exchange(handlers_.on_close, nullptr)(fault);
}

template class Link<cluster::FromAgent, cluster::ToAgent>;
template class Link<cluster::ToAgent, cluster::FromAgent>;

}  // namespace muster::launcher
