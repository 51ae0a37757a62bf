#include "launcher/console/standard_input.h"

#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <system_error>
#include <thread>
#include <utility>

#include "cluster/link_messages.h"

namespace muster::launcher {
namespace {

/// No event tells a background job that the shell has given it the terminal.
constexpr std::chrono::milliseconds kForegroundCheck{200};

struct Chunk {
  std::string bytes;
  int error = 0;
};

Chunk read_chunk() {
  std::string bytes(cluster::kChunkSize, '\0');
  while (true) {
    const ssize_t size = ::read(STDIN_FILENO, bytes.data(), bytes.size());
    if (size >= 0) return {bytes.substr(0, size)};
    const int error = errno;
    if (error == EAGAIN) {
      pollfd readable{STDIN_FILENO, POLLIN, 0};
      ::poll(&readable, 1, -1);
    } else if (error == EIO && ::tcgetpgrp(STDIN_FILENO) > 0) {
      std::this_thread::sleep_for(kForegroundCheck);
    } else if (error == EBADF) {
      return {};  // nohup opens stdin for writing, to say that there is none.
    } else if (error != EINTR) {
      return {.bytes = {}, .error = error};
    }
  }
}

}  // namespace

StandardInput::StandardInput(EventLoop& loop, Handler on_warning)
    : reader_(loop), on_warning_(std::move(on_warning)), is_terminal_(::isatty(STDIN_FILENO) != 0) {}

void StandardInput::read(Handler on_bytes) {
  on_bytes_ = std::move(on_bytes);
  serve();
}

void StandardInput::rewind() {
  on_bytes_ = nullptr;
  if (replayable_) {
    position_ = 0;
  } else if (!is_terminal_) {
    on_warning_("stdin is too long to be repeated; the new attempt gets only the rest of it");
  }
}

void StandardInput::serve() {
  if (!on_bytes_) return;
  if (position_ < kept_.size() || ended_) {
    std::string bytes = kept_.substr(position_, cluster::kChunkSize);
    position_ += bytes.size();
    return std::exchange(on_bytes_, nullptr)(std::move(bytes));
  }

  if (std::exchange(reading_, true)) return;
  if (kept_.size() > kLongestReplayedInput) replayable_ = false;
  if (!replayable_) {
    kept_.clear();
    position_ = 0;
  }
  reader_.submit([this]() -> Callback {
    return [this, chunk = read_chunk()] {
      if (chunk.error != 0) on_warning_("cannot read stdin: " + std::generic_category().message(chunk.error));
      reading_ = false;
      ended_ = chunk.bytes.empty();
      kept_ += chunk.bytes;
      serve();
    };
  });
}

}  // namespace muster::launcher
