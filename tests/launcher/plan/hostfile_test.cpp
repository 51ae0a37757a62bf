#include "launcher/plan/hostfile.h"

#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "launcher/plan/rankfile.h"
#include "tests/launcher/plan/site.h"

namespace muster::launcher {
namespace {

using testing::ElementsAre;

rc::Gen<std::string> text_from(const Words& pieces) {
  return rc::gen::map(rc::gen::container<Words>(rc::gen::elementOf(pieces)), [](const Words& chosen) {
    std::string text;
    for (const std::string& piece : chosen) text += piece;
    return text;
  });
}

TEST(Hostfile, IsReadAsPeopleSaveIt) {
  EXPECT_THAT(parse_hostfile("f",
                             "\xef\xbb\xbf# gpus\r\n\ta.example.org\tslots = 4 # old\r\n\r\nme@b:2 port=22\r"
                             "c MAX-SLOTS=3 username=you\n[fe80::1%eth0]:2\n::1"),
              ElementsAre(HostEntry{.name = "a.example.org", .slots = 4}, HostEntry{"b", "me", 22, 2},
                          HostEntry{"c", "you", 0, 3, 3}, HostEntry{.name = "fe80::1%eth0", .slots = 2},
                          HostEntry{"::1"}));
}

TEST(Hostfile, NamesTheWrongLine) {
  const std::map<std::string, std::string> causes{{"b slots=x", "slots is 'x'"},
                                                  {"b slots=1000001", "from 0 to 1000000"},
                                                  {"b 4", "expected KEY=VALUE, such as slots=4, at '4'"},
                                                  {"b slots=", "expected KEY=VALUE"},
                                                  {"b gpus=8", "unknown key 'gpus'"},
                                                  {"b:2 slots=2", "slots is given twice"},
                                                  {"b slots=3 max_slots=2", "max_slots is less than slots"},
                                                  {"b port=0", "port is '0'"},
                                                  {"a slots=2", "a is on an earlier line too"},
                                                  {"-oProxyCommand", "is not a host name"},
                                                  {"$(reboot)", "is not a host name"},
                                                  {"b;c", "is not a host name"},
                                                  {"-l@b", "is not a user name"},
                                                  {std::string(256, 'b'), "is not a host name"}};
  for (const auto& line_and_cause : causes) {
    const auto parse = [&] { parse_hostfile("f", "a\r\n\r\n" + line_and_cause.first); };
    EXPECT_THAT(parse, throws<InputError>("'f', line 3: "));
    EXPECT_THAT(parse, throws<InputError>(line_and_cause.second));
  }
  EXPECT_THAT([] { parse_hostfile("f", std::string("a\0\n\0", 4)); }, throws<InputError>("UTF-16"));
}

RC_GTEST_PROP(Hostfile, GivesBackWhatWasWritten, ()) {
  const auto blank = [] { return *rc::gen::element<std::string>(" ", "\t", "  \t"); };
  const std::string newline = *rc::gen::element<std::string>("\n", "\r\n", "\r");
  std::vector<HostEntry> hosts(*rc::gen::inRange(1, 20));
  std::string text = *rc::gen::element<std::string>("", "\xef\xbb\xbf");
  for (std::size_t i = 0; i < hosts.size(); ++i) {
    HostEntry& host = hosts[i];
    host = {.name = "n" + std::to_string(i) + *rc::gen::element<std::string>("", "-a_b.example.org"),
            .user = *rc::gen::element<std::string>("", "me", "me@corp"),
            .port = *rc::gen::element<std::uint16_t>(0, 22, 65535)};
    text += host.user + (host.user.empty() ? "" : "@") + host.name;
    if (*rc::gen::arbitrary<bool>()) {
      host.slots = *rc::gen::inRange(0, 1000);
      text +=
          *rc::gen::element<std::string>(":", blank() + "slots=", " slots = ") + std::to_string(*host.slots);
    }
    if (host.port != 0) text += blank() + "port=" + std::to_string(host.port);
    text += *rc::gen::element<std::string>("", blank(), " # slots=9", newline) + newline;
  }
  RC_ASSERT(parse_hostfile("f", text) == hosts);
}

RC_GTEST_PROP(Hostfile, AnyTextGivesSafeNamesOrOneLineOfError, ()) {
  const std::string text = *rc::gen::scale(0.1, text_from({"a", "b1", "a", "\n", "\n", "-", "@", ":", "2",
                                                           " slots=", " ", "[", "]", "'", "$", "\r"}));
  try {
    for (const HostEntry& host : parse_hostfile("f", text)) {
      RC_ASSERT(!host.name.empty() && !host.name.starts_with('-') && !host.user.starts_with('-'));
      RC_ASSERT((host.name + host.user).find_first_of(" '$[]\r\n") == std::string::npos);
    }
  } catch (const InputError& error) {
    RC_ASSERT(split(error.what(), "\r\n").size() == 1U);
  }
}

TEST(Rankfile, ReadsEveryFormOfSlot) {
  const auto entries =
      parse_rankfile("f", "rank 1=+n2 slot=1:0-2,5;0:*\r\nrank 0 = a slot=3 # c\nrank 2=b\n");
  ASSERT_EQ(entries.size(), 3U);
  EXPECT_EQ(entries[0].host.name, "a");
  EXPECT_THAT(entries[0].cores, ElementsAre(CoreRange{std::nullopt, 3, 3}));
  EXPECT_EQ(entries[1].relative_host, 2);
  EXPECT_THAT(entries[1].cores, ElementsAre(CoreRange{1, 0, 2}, CoreRange{1, 5, 5}, CoreRange{0, 0}));
  EXPECT_TRUE(entries[2].cores.empty());
}

TEST(Rankfile, NamesWhatIsWrong) {
  const auto parse = [](const char* text) { return [=] { parse_rankfile("f", text); }; };
  EXPECT_THAT(parse("rank 0=a\nrank 0=b"), throws<InputError>("line 2: rank 0 is on an earlier line too"));
  EXPECT_THAT(parse("rank 0=a\nrank 2=b"), throws<InputError>("'f' has no line for rank 1"));
  EXPECT_THAT(parse("rank 0=a slot=3-1"), throws<InputError>("line 1: the end of a range is '1'"));
  EXPECT_THAT(parse("a slots=2"), throws<InputError>("line 1: expected `rank N=HOST slot=CORES`"));
}

RC_GTEST_PROP(ShellWords, UndoQuoting, (const Words& words)) {
  std::string text;
  for (const std::string& word : words) {
    text += " '";
    for (const char letter : word) text += letter == '\'' ? R"('\'')" : std::string(1, letter);
    text += "'";
  }
  RC_ASSERT(shell_words("text", text) == words);
}

}  // namespace
}  // namespace muster::launcher
