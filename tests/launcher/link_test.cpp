#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "launcher/spawn/call_back.h"
#include "launcher/spawn/greeting.h"
#include "tests/throws.h"

namespace muster::launcher {
namespace {

using cluster::LinkError;
using Side = KeyPair::Side;

struct Ends {
  KeyPair caller_keys;
  KeyPair listener_keys;
  std::unique_ptr<StreamFilter> caller = caller_keys.cipher_with(listener_keys.public_key(), Side::Caller);
  std::unique_ptr<StreamFilter> listener =
      listener_keys.cipher_with(caller_keys.public_key(), Side::Listener);
};

std::string in_random_pieces(StreamFilter& filter, std::string_view bytes) {
  std::string result;
  while (!bytes.empty()) {
    const std::size_t size = *rc::gen::inRange<std::size_t>(1, bytes.size() + 1);
    result += filter.incoming(bytes.substr(0, size));
    bytes.remove_prefix(size);
  }
  return result;
}

RC_GTEST_PROP(Cipher, CarriesAnyBytesUnseenThroughAnyCuts, (const std::string& text)) {
  Ends ends;
  const std::string sent = text + "a secret" + std::string(*rc::gen::element(0, 70'000), 'x');
  const std::string wire = ends.caller->outgoing(sent);
  RC_ASSERT(wire.find("a secret") == std::string::npos);
  RC_ASSERT(in_random_pieces(*ends.listener, wire) == sent);
  RC_ASSERT(ends.caller->incoming(ends.listener->outgoing(text)) == text);
}

RC_GTEST_PROP(Cipher, PassesNothingOfAChangedRecord, ()) {
  Ends ends;
  std::string wire = ends.caller->outgoing("stop");
  char& byte = wire[*rc::gen::inRange<std::size_t>(0, wire.size())];
  byte = *rc::gen::distinctFrom(byte);
  RC_ASSERT_THROWS_AS(ends.listener->incoming(wire + std::string(1 << 17, '\0')), LinkError);
}

TEST(Cipher, RefusesARecordThatIsRepeatedOrSentBack) {
  Ends ends;
  const std::string wire = ends.caller->outgoing("stop");
  EXPECT_EQ(ends.listener->incoming(wire), "stop");
  EXPECT_THROW(ends.listener->incoming(wire), LinkError);
  EXPECT_THROW(ends.caller->incoming(wire), LinkError);
}

TEST(CallBack, APublicKeyAloneOpensNoDoor) {
  Ends ends;
  const KeyPair stranger;
  const std::string key = ends.caller_keys.public_key();
  const std::string forged =
      stranger.cipher_with(ends.listener_keys.public_key(), Side::Caller)->outgoing("?");
  EXPECT_FALSE(verify_introduction(key + forged, ends.listener_keys));
  EXPECT_FALSE(verify_introduction(std::string(kIntroductionSize, 'z'), ends.listener_keys));
  EXPECT_TRUE(verify_introduction(key + ends.caller->outgoing("?"), ends.listener_keys));
}

RC_GTEST_PROP(Greeting, IsFoundAfterAnyNoise, (const std::string& noise, const std::string& frames)) {
  GreetingFilter filter;
  const std::string banner(*rc::gen::element(0, 20'000), '*');
  RC_ASSERT(in_random_pieces(filter, noise + banner + Greeting::own().line() + frames) == frames);
}

TEST(Greeting, NamesAnotherVersion) {
  EXPECT_THAT([] { GreetingFilter().incoming("muster-agent 9.9/9\n"); },
              throws<LinkError>("is Muster '9.9/9'"));
}

}  // namespace
}  // namespace muster::launcher
