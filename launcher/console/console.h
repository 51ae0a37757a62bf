#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "cluster/link_messages.h"
#include "launcher/console/last_words.h"
#include "launcher/console/line_merger.h"
#include "launcher/console/output_files.h"
#include "launcher/io/side_thread.h"
#include "launcher/plan/plan.h"

namespace muster::launcher {

/// The width of the terminal that `fd` refers to, or 0 if it is no terminal.
int terminal_columns(int fd);

/// `muster`'s stdout and stderr. No method blocks unless it says so, and callbacks come later, from the loop.
class Console {
 public:
  /// `on_closed` is called when a write finds that the reader has gone. SIGPIPE must be blocked.
  Console(EventLoop& loop, const StreamOptions& options, Callback on_closed);

  /// The columns that rank 0 has for a status line, beside its label; 0 if stderr is no terminal.
  int status_columns() const;
  /// If the output goes to files, creates the very first, and blocks for that. Throws InputError.
  void try_files(int ranks);
  /// Turns to the files of an attempt's ranks.
  void expect(int attempt, int ranks);
  /// Whether the reader is so far behind that ranks may have to wait for it.
  bool is_backed_up() const { return pending_writes_ >= cluster::kOutputWindow; }
  /// Calls `on_taken` once the output has been written, or has joined an unfinished line.
  void show(const cluster::Output& output, Callback on_taken);
  /// Writes a message of `muster`'s own on a fresh line of stderr.
  void say(const std::string& text);
  /// Writes whole lines to stdout or stderr, as they are.
  void print(cluster::Stream stream, const std::string& lines);
  /// Ends the output of an attempt, and says why it failed, with the last words of `rank` if they are buried.
  void report(const std::string& text, std::optional<int> rank);
  /// Ends all output. Once it is written, tells `on_flushed` whether every write has succeeded.
  void flush(std::function<void(bool whole)> on_flushed);

 private:
  struct Sink {
    Sink(EventLoop& loop, int fd, LineMerger::Label label)
        : fd(fd), merger(terminal_columns(fd), std::move(label)), writer(loop) {}

    int fd;
    LineMerger merger;
    SideThread writer;
  };

  /// Returns errno or 0.
  using Write = std::function<int()>;

  Sink& sink_of(cluster::Stream stream) {
    return stream == cluster::Stream::Stderr ? sinks_.back() : sinks_.front();
  }
  void write(Sink& sink, std::string text, Callback on_written = {});
  void submit(Sink& sink, Write write, Callback on_written);
  void finish_lines();
  void on_write_error(int error);

  Callback on_closed_;
  LineMerger::Label label_;
  std::optional<OutputFiles> files_;
  bool copy_to_console_;
  /// The stream that the ranks' stderr arrives as.
  cluster::Stream errors_;
  /// Stdout is the first and stderr the last. If they are one file they are one sink, so that they do not
  /// mix.
  std::deque<Sink> sinks_;
  LastWords last_words_;
  int pending_writes_ = 0;
  bool whole_ = true;
  std::function<void(bool)> on_flushed_;
};

}  // namespace muster::launcher
