#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>

#include "cluster/link_messages.h"

namespace muster::launcher {

inline constexpr std::size_t kLongestHeldLine = std::size_t{1} << 20;

/// Merges the bytes of many sources into one stream, in which no two of them share a line. It makes no
/// system call: each method returns what to write next.
///
/// A line is held back until it is whole, with two exceptions:
/// - One that contains '\r', as a progress bar does, or is longer than kLongestHeldLine, is *streamed*: it
///   passes at once, and is cut off with a newline if another source needs the stream.
/// - On a terminal any other is *previewed*, so that prompts appear. It is erased if another source needs the
///   stream, and written again when it goes on.
///
/// On a terminal, a streamed line of the form "\r...ESC[K" is a *status line*. It is not cut off but erased,
/// and drawn again below what the other source wrote.
///
/// Without labels, the bytes of a lone source come out unchanged.
class LineMerger {
 public:
  struct Source {
    int rank;
    cluster::Stream stream;
    bool operator==(const Source&) const = default;
    bool operator<(const Source& other) const {
      return std::tie(rank, stream) < std::tie(other.rank, other.stream);
    }
  };

  /// What goes before each line of a source, and before each frame of its progress bar.
  using Label = std::function<std::string(Source)>;

  /// `columns` is the terminal's width, or 0 if the stream does not go to one.
  explicit LineMerger(int columns, Label label = {}) : columns_(columns), label_(std::move(label)) {}

  [[nodiscard]] std::string add(Source source, std::string_view bytes);
  /// Adds whole lines that belong to no source.
  [[nodiscard]] std::string interject(std::string_view lines);
  /// Ends all sources, and lets out what they left unfinished.
  [[nodiscard]] std::string finish();

 private:
  /// A source's unfinished line.
  struct Line {
    std::string held;
    /// How much of `held` is on the screen.
    std::size_t previewed = 0;
    bool streamed = false;
    /// On a terminal, what the source has written from its last '\r' on, if that is short.
    std::string frame;

    bool is_status() const;
    void follow_frame(std::string_view bytes);
  };

  std::string pass(Source source, std::string_view bytes);
  /// Leaves the source at the start of an empty line.
  std::string erase_status(Source source);
  std::string redraw_status();
  /// Lets out the first `settled` bytes of what the source holds, and on a terminal previews the rest.
  std::string release(Source source, std::size_t settled);
  std::string labelled(Source source, std::string_view text);
  /// Brings the stream to the start of an empty line.
  std::string make_way(bool for_a_bar);

  std::size_t columns_;
  Label label_;
  std::map<Source, Line> lines_;
  bool mid_line_ = false;
  /// Whether the stream is where a label belongs, and whether a '\r' has brought it there.
  bool needs_label_ = true;
  bool after_return_ = false;
  bool bar_on_screen_ = false;
  /// Whose line the stream is in the middle of, unless that source has ended.
  std::optional<Source> owner_;
};

}  // namespace muster::launcher
