#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "cluster/link_messages.h"
#include "launcher/console/last_words.h"
#include "launcher/console/line_merger.h"
#include "launcher/io/side_thread.h"

namespace muster::launcher {

/// The width of the terminal that `fd` refers to, or 0 if it is no terminal.
int terminal_columns(int fd);

/// `muster`'s stdout and stderr. No method blocks, and callbacks come later, from the loop.
class Console {
 public:
  /// `on_closed` is called when a write finds that the reader has gone. SIGPIPE must be blocked.
  Console(EventLoop& loop, Callback on_closed);

  /// Calls `on_taken` once the output has been written, or has joined an unfinished line.
  void show(const cluster::Output& output, Callback on_taken);
  /// Writes a message of `muster`'s own on a fresh line of stderr.
  void say(const std::string& text);
  /// Ends the output of an attempt, and says why it failed, with the last words of `rank` if they are buried.
  void report(const std::string& text, std::optional<int> rank);
  /// Ends all output. Once it is written, tells `on_flushed` whether every write has succeeded.
  void flush(std::function<void(bool whole)> on_flushed);

 private:
  struct Sink {
    Sink(EventLoop& loop, int fd) : fd(fd), merger(terminal_columns(fd)), writer(loop) {}

    int fd;
    LineMerger merger;
    SideThread writer;
  };

  void write(Sink& sink, std::string text, Callback on_written = {});
  void finish_lines();
  void on_write_error(int error);

  Callback on_closed_;
  /// Stdout is the first and stderr the last. If they are one file they are one sink, so that they do not
  /// mix.
  std::deque<Sink> sinks_;
  LastWords last_words_;
  int pending_writes_ = 0;
  bool whole_ = true;
  std::function<void(bool)> on_flushed_;
};

}  // namespace muster::launcher
