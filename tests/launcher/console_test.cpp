#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "launcher/console/last_words.h"
#include "launcher/console/line_labels.h"
#include "launcher/console/line_merger.h"

namespace muster::launcher {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr LineMerger::Source kA{0, cluster::Stream::Stderr};
constexpr LineMerger::Source kB{1, cluster::Stream::Stderr};
constexpr int kNoTerminal = 0;

RC_GTEST_PROP(LineMerger, ALoneSourcePassesUnchanged, (bool terminal)) {
  const auto chunk = rc::gen::container<std::string>(rc::gen::element('a', '\r', '\n', '\0'));
  LineMerger merger(terminal ? 10 : kNoTerminal);
  std::string in;
  std::string out;
  for (const std::string& bytes : *rc::gen::container<std::vector<std::string>>(chunk)) {
    in += bytes;
    out += merger.add(kA, bytes);
  }
  RC_ASSERT(out + merger.finish() == in);
}

RC_GTEST_PROP(LineMerger, NoLineIsLostSplitOrMixed, ()) {
  // Each rank writes only its own letter, and no empty lines.
  std::array<std::string, 3> written;
  LineMerger merger(kNoTerminal);
  std::string out;
  for (const int rank : *rc::gen::container<std::vector<int>>(rc::gen::inRange(0, 3))) {
    std::string bytes = *rc::gen::element<std::string>("_", "_\n", "_\n_");
    std::ranges::replace(bytes, '_', static_cast<char>('a' + rank));
    written[rank] += bytes;
    out += merger.add({rank, cluster::Stream::Stdout}, bytes);
  }
  std::array<std::string, 3> read;
  std::istringstream lines(out + merger.finish());
  for (std::string line; std::getline(lines, line);) read.at(line.at(0) - 'a') += line + "\n";
  for (std::string& text : written) {
    if (!text.empty() && !text.ends_with('\n')) text += '\n';
  }
  RC_ASSERT(read == written);
}

TEST(LineMerger, ABarIsLiveAndOthersStartOnAFreshLine) {
  LineMerger merger(kNoTerminal);
  EXPECT_EQ(merger.add(kA, "\r10%"), "\r10%");
  EXPECT_EQ(merger.add(kB, "hello\n"), "\nhello\n");
  EXPECT_EQ(merger.add(kA, "\r20%"), "\r20%");
  EXPECT_EQ(merger.interject("muster\n"), "\nmuster\n");
  EXPECT_EQ(merger.add(kA, "\ndone\n"), "done\n");
}

TEST(LineMerger, BarsShareOneRowOfATerminal) {
  LineMerger merger(80);
  EXPECT_EQ(merger.add(kA, "\ra"), "\ra");
  EXPECT_EQ(merger.add(kB, "\rb"), "\r\x1b[K\rb");
  EXPECT_EQ(merger.add(kA, "text\n"), "\ntext\n");
}

TEST(LineMerger, AStatusLineStaysBelowAllElseOnATerminal) {
  LineMerger merger(80);
  EXPECT_EQ(merger.add(kA, "\r10%\x1b[K"), "\r10%\x1b[K");
  EXPECT_EQ(merger.add(kB, "hello\n"), "\r\x1b[Khello\n\r10%\x1b[K");
  EXPECT_EQ(merger.interject("muster\n"), "\r\x1b[Kmuster\n\r10%\x1b[K");
  // Once its source has erased it, what follows is an ordinary line, which is not split.
  EXPECT_EQ(merger.add(kA, "\r\x1b[Kone "), "\r\x1b[Kone ");
  EXPECT_EQ(merger.add(kB, "hello\n"), "\r\x1b[Khello\n");
  EXPECT_EQ(merger.add(kA, "line\n"), "one line\n");
}

RC_GTEST_PROP(LineMerger, ALoneSourceWithStatusLinesPassesUnchanged, ()) {
  LineMerger merger(10);
  const auto piece = rc::gen::element<std::string>("a", "\r", "\n", "\x1b[K", "\r\x1b[K", "\rbar\x1b[K");
  for (const auto& pieces :
       *rc::gen::container<std::vector<std::pair<std::string, std::string>>>(rc::gen::pair(piece, piece))) {
    RC_ASSERT(merger.add(kA, pieces.first + pieces.second) == pieces.first + pieces.second);
  }
}

TEST(LineMerger, APromptShowsOnATerminalAndIsStillNotSplit) {
  LineMerger merger(80);
  EXPECT_EQ(merger.add(kA, "name: "), "name: ");
  EXPECT_EQ(merger.add(kB, "hello\n"), "\r\x1b[Khello\n");
  EXPECT_EQ(merger.add(kA, "none\n"), "name: none\n");
}

TEST(LineMerger, AnEndlessLineIsNotHeld) {
  LineMerger merger(kNoTerminal);
  EXPECT_EQ(merger.add(kA, std::string(kLongestHeldLine, 'x')), "");
  EXPECT_EQ(merger.add(kA, "x").size(), kLongestHeldLine + 1);
  EXPECT_EQ(merger.add(kA, "x"), "x");
}

TEST(LineMerger, ANewAttemptDoesNotContinueAnOldLine) {
  LineMerger merger(kNoTerminal);
  EXPECT_EQ(merger.add(kA, "old"), "");
  EXPECT_EQ(merger.finish(), "old");
  EXPECT_EQ(merger.add(kA, "new\n"), "\nnew\n");
}

TEST(LastWords, AreRepeatedOnlyWhenBuried) {
  LastWords words;
  words.record(1, "one\ntwo\n\r50%\rthree\r\nfo");
  words.record(1, "ur\n\r60%");
  words.record(0, "\ra bar buries nothing");
  EXPECT_THAT(words.buried(1), IsEmpty());
  words.record(0, "lost a peer\n");
  EXPECT_THAT(words.buried(1), ElementsAre("two", "three", "four"));
  EXPECT_THAT(words.buried(2), IsEmpty());
  words.record(2, "four\n");
  EXPECT_THAT(words.buried(1), IsEmpty());
}

RC_GTEST_PROP(LineLabels, EachLineGetsThatOfItsSourceHoweverItIsCut, ()) {
  LineMerger merger(0, label_for({.tag = StreamOptions::Tag::Hydra}));
  std::array<std::string_view, 2> left = {"a\n\naa\n", "bb\nb\n"};
  std::string merged;
  while (!left[0].empty() || !left[1].empty()) {
    const int rank = left[0].empty() || (!left[1].empty() && *rc::gen::arbitrary<bool>()) ? 1 : 0;
    const std::size_t size = std::min(left[rank].size(), *rc::gen::inRange<std::size_t>(1, 5));
    merged += merger.add({rank, cluster::Stream::Stdout}, left[rank].substr(0, size));
    left[rank].remove_prefix(size);
  }
  std::multiset<std::string> lines;
  std::istringstream text(merged);
  for (std::string line; std::getline(text, line);) lines.insert(line);
  RC_ASSERT(lines == (std::multiset<std::string>{"[0] a", "[0] ", "[0] aa", "[1] bb", "[1] b"}));
}

TEST(LineLabels, EachFrameOfABarGetsOneAndAWindowsLineNoSecond) {
  LineMerger merger(0, label_for({.tag = StreamOptions::Tag::OpenMpi}));
  const LineMerger::Source source{3, cluster::Stream::Stderr};
  EXPECT_EQ(merger.add(source, "\r1%"), "\r[1,3]<stderr>:1%");
  EXPECT_EQ(merger.add(source, "\r2%\r\n"), "\r[1,3]<stderr>:2%\r\n");
}

}  // namespace
}  // namespace muster::launcher
