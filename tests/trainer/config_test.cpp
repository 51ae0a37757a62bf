#include <cmath>
#include <cstdlib>
#include <functional>

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "formats/files.h"
#include "runtime/trainer/config/reading.h"
#include "runtime/trainer/config/run_files.h"
#include "tests/scratch_folder.h"
#include "tests/throws.h"

namespace muster::config {
namespace {

using std::filesystem::path;
using testing::ElementsAre;

constexpr std::string_view kJob = R"(output = "runs/a"
steps = ["flip", {name = "crop", size = [3, 4]}]

[optimizer]
name = "sgd"
lr = 0.1
)";

// Reads a config like kJob, and returns its effective text.
std::string read_job(std::string_view text, const std::vector<std::string>& settings = {}) {
  const Reading reading({"job.toml", std::string(text), settings});
  const Config root = reading.root();
  root.require<path>("output");
  root.get<int>("epochs", 2, {.min = 1});
  for (const Config& step : root.tables("steps", {"flip"})) {
    if (step.choice("name", {"crop", "flip"}) == "crop")
      step.require<std::vector<std::int64_t>>("size", {.min = 1});
  }
  const Config optimizer = root.table("optimizer");
  optimizer.choice("name", {"adam", "adamw", "sgd"});
  optimizer.require<double>("lr", {.above = 0});
  optimizer.find<bool>("nesterov");
  if (const auto bar = root.find_table("bar", true)) bar->get<double>("width", 80, {.below = 200});
  reading.finish();
  return reading.effective_text();
}

std::string with(std::string_view old, std::string_view replacement) {
  std::string text(kJob);
  return text.replace(text.find(old), old.size(), replacement);
}

std::string error_of(std::string_view text, const std::vector<std::string>& settings = {}) try {
  return "no error, but " + read_job(text, settings);
} catch (const InputError& error) {
  return error.what();
}

TEST(Config, TheEffectiveTextHasSettingsAndDefaultsAndReadsTheSame) {
  const std::string text = read_job(kJob, {"optimizer.name=adamw", "steps[1].size=5", "optimizer.lr=3e-5"});
  EXPECT_EQ(text, R"(output = "runs/a"
epochs = 2
steps = [
  {name = "flip"},
  {name = "crop", size = [5]},
]

[optimizer]
name = "adamw"
lr = 3e-05

[bar]
width = 80
)");
  EXPECT_EQ(read_job(text), text);
}

TEST(Config, AMistakeInTheFileNamesItsLine) {
  const std::pair<std::string, std::string> cases[] = {
      {with("lr = 0.1", "lr = 0.1\nnestrov = true"),
       "job.toml:7: there is no key 'nestrov' in optimizer; did you mean 'nesterov'?"},
      {with("lr = 0.1", "lr = 0.1\nepochs = 3"),
       "job.toml:7: there is no key 'epochs' in optimizer; choose from name, lr, nesterov; there is one at "
       "the top"},
      {with("lr = 0.1", "lr = 0.1\n[baar]"), "job.toml:7: there is no table 'baar'; did you mean 'bar'?"},
      {with("lr =", "lrr ="), "job.toml:6: optimizer.lr is missing (is 'lrr' a slip for 'lr'?)"},
      {with("lr = 0.1", ""), "job.toml:4: optimizer.lr is missing"},
      {with("\"sgd\"", "\"SGD\""), "job.toml:5: optimizer.name cannot be 'SGD'; did you mean 'sgd'?"},
      {with("\"sgd\"", "\"lion\""),
       "job.toml:5: optimizer.name cannot be 'lion'; choose from adam, adamw, sgd"},
      {with("flip", "flop"), "job.toml:2: steps[0].name cannot be 'flop'; did you mean 'flip'?"},
      {with("[3, 4]", "[3, 0]"), "job.toml:2: steps[1].size[1] must be at least 1, not 0"},
      {with("[3, 4]", "2.5"), "job.toml:2: steps[1].size must be a whole number, not 2.5"},
      {with("0.1", "\"0.1\""), "job.toml:6: optimizer.lr must be a number, not the text '0.1'"},
      {with("0.1", "nan"), "job.toml:6: optimizer.lr must be finite"},
      {with("0.1", "0"), "job.toml:6: optimizer.lr must be above 0, not 0"},
      {"epochs = 3000000000\n" + std::string(kJob), "job.toml:1: epochs must be no larger than 2147483647"},
      {"bar = 3\n" + std::string(kJob), "job.toml:1: bar must be a table, not 3"},
      {with("runs/a", R"(runs\train)"),
       R"(job.toml:1: output must be a path with / between its parts, and no \)"},
      {"", "job.toml: output is missing"}};
  for (const auto& [text, message] : cases) EXPECT_THAT(error_of(text), testing::StartsWith(message));
}

TEST(Config, TextThatIsNoTomlGetsAdvice) {
  const std::pair<std::string, std::string> cases[] = {
      {with("runs/a", R"(C:\Users\me)"), "job.toml:1: .*write a path with /"},
      {with("\"sgd\"", "sgd"), "job.toml:5: .*text needs \"quotes\""},
      {with("\"sgd\"", "“sgd”"), "job.toml:5: .*straight quotes.*"},
      {with("runs/a", "caf\xE9 "), "job.toml:1: .*save the file as UTF-8 text"},
      {with("lr = 0.1", "lr = 0.1\nlr = 0.2"), "job.toml:7: .*redefine.*'lr'"}};
  for (const auto& [text, pattern] : cases) EXPECT_THAT(error_of(text), testing::MatchesRegex(pattern));
}

TEST(Config, AMistakeInASettingNamesItsFlag) {
  const std::pair<std::string, std::string> cases[] = {
      {"optimizer.lrr=1", "there is no key 'lrr' in optimizer; did you mean 'lr'?"},
      {"optimiser.lr=1", "there is no table 'optimiser'; did you mean 'optimizer'?"},
      {"optimizer.lr=fast", "optimizer.lr must be a number, not the text 'fast'"},
      {"optimizer.nesterov=True", "optimizer.nesterov must be true or false"},
      {"bar.width=200", "bar.width must be below 200, not 200"},
      {"steps=[\"flop\"]", "steps[0].name cannot be 'flop'"},
      {"steps=[flip]", "Error while parsing"},
      {"steps[2].size=1", "there is no item [2]"},
      {"steps.size=1", "what stands before 'size' is not a table; name an item"},
      {"optimizer.lr.x=1", "what stands before 'x' is not a table"},
      {"output=", "write KEY=VALUE"},
      {"output", "write KEY=VALUE"},
      {"=1", "write KEY=VALUE"}};
  for (const auto& [setting, message] : cases) {
    EXPECT_THAT(error_of(kJob, {setting}),
                testing::StartsWith(("--set '" + setting + "': ").append(message)));
  }
}

TEST(Config, ShortFormsOfTables) {
  EXPECT_THAT(read_job(kJob, {"bar=false"}), testing::HasSubstr("bar = false\n"));
  EXPECT_EQ(read_job(kJob, {"bar=true"}), read_job(kJob));
  EXPECT_EQ(read_job(kJob, {"bar=false", "bar.width=80"}), read_job(kJob));
  EXPECT_EQ(read_job(kJob, {"optimizer=sgd", "optimizer.lr=0.1"}), read_job(kJob));
  EXPECT_EQ(read_job(kJob, {"steps=flip"}), read_job(with("steps =", "#")));
  EXPECT_EQ(read_job(kJob, {"steps=crop", "steps[0].size=2"}),
            read_job(kJob, {"steps=[{name='crop', size=2}]"}));
  EXPECT_EQ(read_job(kJob, {"epochs=1e3"}), read_job(kJob, {"epochs=1_000"}));
}

TEST(Config, TheTimeoutOfTheFirstMeetingIsFoundWhateverElseIsWrong) {
  const auto seconds = [](const std::string& text, const std::vector<std::string>& settings) {
    return likely_timeout({"job.toml", text, settings}).count();
  };
  EXPECT_EQ(seconds("world.timeout_seconds = 7\nslip = 1", {}), 7);
  EXPECT_EQ(seconds("", {"steps[3].size=1", "world.timeout_seconds=9"}), 9);
  EXPECT_EQ(seconds("[[[", {}), 1800);
}

TEST(Config, ABareWordStaysTextWhateverItLooksLike) {
  for (const std::string word : {"007", "1e3", "true", "2024-01-31", "1 # 2", "a=b,c", "1\nseed = 2"}) {
    const Reading reading({"job.toml", "", {"name=" + word}});
    EXPECT_EQ(reading.root().require<std::string>("name"), word);
    reading.finish();
  }
}

TEST(Config, ATildeIsTheHomeFolder) {
  ::setenv("HOME", "/home/me", 1);
  EXPECT_EQ(Reading({"job.toml", "a = '~/data'"}).root().require<path>("a"), "/home/me/data");
}

TEST(Config, ValuesKeepTheirTypesForLoggers) {
  const Reading reading({"job.toml", "a = {on = true, sizes = [1, 2]}"});
  const Config table = reading.root().table("a");
  table.find<bool>("on");
  table.find<std::vector<std::int64_t>>("sizes");
  table.get<int>("count", 3);
  table.get<double>("rate", 1);
  table.get<path>("folder", "x");
  EXPECT_EQ(reading.effective_values(), (Scalars{{"a.on", true},
                                                 {"a.sizes", "[1, 2]"},
                                                 {"a.count", std::int64_t{3}},
                                                 {"a.rate", 1.0},
                                                 {"a.folder", "x"}}));
}

RC_GTEST_PROP(Config, AnyNumberAndTextSurviveTheEffectiveText,
              (double number, std::int64_t whole, int exponent)) {
  const std::string text = *rc::gen::container<std::string>(rc::gen::inRange<char>(1, 127)) + "é";
  number = std::ldexp(number, exponent % 900);
  const Reading first({"job.toml", ""});
  first.root().get<double>("number", number);
  first.root().get<std::int64_t>("whole", whole);
  first.root().get<std::string>("text", text);
  const Config again = Reading({"job.toml", first.effective_text()}).root();
  RC_ASSERT(again.require<double>("number") == number);
  RC_ASSERT(again.require<std::int64_t>("whole") == whole);
  RC_ASSERT(again.require<std::string>("text") == text);
}

RC_GTEST_PROP(Config, AnySettingWorksOrIsAnInputError, ()) {
  const auto word =
      rc::gen::element<std::string>("steps", "optimizer", "bar", "name", "size", ".", ".", "=", "=", "[0]",
                                    "[1]", "[", "]", "{}", "\"", "1", "false", " ", "\n", "\xFF");
  std::vector<std::string> settings(3);
  for (std::string& setting : settings) {
    for (int words = *rc::gen::inRange(1, 7); words > 0; --words) setting += *word;
    RC_ASSERT(!error_of(kJob, {setting}).empty());
  }
}

TEST(ConfigFile, ReadsTheSameHoweverWindowsSavedIt) {
  const ScratchFolder folder;
  std::string crlf;
  for (const char letter : kJob) crlf += letter == '\n' ? " \r\n" : std::string(1, letter);
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char letter : crlf) {
    little += {letter, '\0'};
    big += {'\0', letter};
  }
  for (const std::string& bytes :
       {crlf, "\xEF\xBB\xBF" + crlf, crlf.substr(0, crlf.size() - 2), little, big}) {
    folder.write("job.toml", bytes);
    EXPECT_EQ(read_job(read_text(folder / "job.toml")), read_job(kJob));
  }
  folder.write("job.toml", little + "x");
  EXPECT_THAT([&] { read_text(folder / "job.toml"); }, throws<InputError>("is broken UTF-16"));
}

TEST(ConfigFile, RefusesWhatIsNoSmallFile) {
  const ScratchFolder folder;
  EXPECT_THAT([&] { read_text(folder / "job.toml"); }, throws<InputError>("job.toml: No such file"));
  EXPECT_THAT([&] { read_text(folder.path()); }, throws<InputError>("is not a regular file"));
  folder.write("job.toml", std::string(kMaxFileBytes + 1, '#'));
  EXPECT_THAT([&] { read_text(folder / "job.toml"); }, throws<InputError>("at most 64 KiB"));
  std::string deep = "a";
  while (std::ssize(deep) < kMaxFileBytes - 4) deep += ".a";
  EXPECT_THAT(error_of(deep + "=1"), testing::StartsWith("job.toml is too large"));
  EXPECT_THAT(error_of(deep.substr(0, 20'000) + "a=1"), testing::StartsWith("job.toml: output is missing"));
}

TEST(ConfigFile, NoEarlierOneIsLost) {
  const ScratchFolder folder;
  std::vector<std::string> copies;
  for (const char* text : {"a", "a", "b", "a"}) {
    copies.push_back(save_config(folder.path(), text).value_or("").filename());
  }
  EXPECT_THAT(copies, ElementsAre("", "", "effective-config.1.toml", "effective-config.2.toml"));
  EXPECT_EQ(formats::read_file(folder / "effective-config.1.toml"), "a");
  EXPECT_EQ(formats::read_file(folder / "effective-config.2.toml"), "b");
  EXPECT_EQ(formats::read_file(folder / "effective-config.toml"), "a");
}

}  // namespace
}  // namespace muster::config
