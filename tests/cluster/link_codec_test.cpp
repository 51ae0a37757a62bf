#include "cluster/link_codec.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

namespace muster::cluster {
namespace {

using namespace std::string_literals;
using testing::HasSubstr;
using testing::ThrowsMessage;

template <class Message>
std::string frame_of(const Message& message) {
  std::string bytes;
  encode(message, bytes);
  return bytes;
}

void expect_refused(std::string_view bytes, const std::string& cause) {
  EXPECT_THAT([&] { decode<FromAgent>(bytes); }, ThrowsMessage<LinkError>(HasSubstr(cause)));
}

TEST(LinkCodec, AFrameIsLengthKindAndFields) {
  EXPECT_EQ(frame_of<FromAgent>(PortReserved{1, 0x1234}), "\x0c\0\0\0\x03\0\0\0\x01\0\0\0\x34\x12\0\0"s);
}

RC_GTEST_PROP(LinkCodec, AnyBytesInACommandArriveUnchanged, (const std::string& text)) {
  const Assign sent{.programs = {{{text, "", "\xff\0\n"s}, text}}, .environment = {{text, "\x80"}}};
  const std::string frame = frame_of<ToAgent>(sent);
  std::string_view rest = frame;
  const auto received = std::get<Assign>(decode<ToAgent>(rest).value());
  RC_ASSERT(received.programs.at(0).command == sent.programs[0].command);
  RC_ASSERT(received.environment == sent.environment);
  RC_ASSERT(rest.empty());
}

RC_GTEST_PROP(LinkCodec, MessagesSurviveAnyCutsOfTheStream, (const std::vector<std::string>& sent)) {
  std::string stream;
  for (const std::string& bytes : sent) encode<FromAgent>(Output{7, Stream::Stderr, bytes}, stream);

  std::vector<std::string> received;
  std::size_t consumed = 0;
  for (std::size_t arrived = 0; arrived < stream.size();) {
    arrived = std::min(stream.size(), arrived + *rc::gen::inRange<std::size_t>(1, 40));
    std::string_view rest = std::string_view(stream).substr(consumed, arrived - consumed);
    while (const auto message = decode<FromAgent>(rest)) received.push_back(std::get<Output>(*message).bytes);
    consumed = arrived - rest.size();
  }
  RC_ASSERT(received == sent);
}

RC_GTEST_PROP(LinkCodec, ADamagedFrameIsRefusedOrReadAsWhatItSays, (char damage)) {
  std::string frame =
      frame_of<ToAgent>(Assign{{{{"train", "--fast"}, "/", {{"A", "b"}}}}, {}, true, false, {1, 2}});
  frame[*rc::gen::inRange<std::size_t>(0, frame.size())] = damage;
  std::string_view rest = frame;
  try {
    const std::optional<ToAgent> message = decode<ToAgent>(rest);
    RC_ASSERT((message ? frame_of(*message) : "") + std::string(rest) == frame);
  } catch (const LinkError&) {
    RC_ASSERT(rest.size() == frame.size());
  }
}

TEST(LinkCodec, TextIsRefusedWithoutWaitingForMore) { expect_refused("Welcome to node1", "too long"); }

TEST(LinkCodec, NamesWhatIsWrongWithAFrame) {
  expect_refused("\x04\0\0\0\x63\0\0\0"s, "unknown kind 99");
  expect_refused("\x04\0\0\0\x01\0\0\0"s, "longer than its frame");
  expect_refused("\x05\0\0\0\x06\0\0\0x"s, "shorter than its frame");
  expect_refused(frame_of<FromAgent>(Output{0, Stream{2}, ""}), "out of range");
}

}  // namespace
}  // namespace muster::cluster
