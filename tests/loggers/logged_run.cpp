// A tiny training with the loggers on it, for the tests in this folder:
//
//     logged_run FOLDER [NAME[=VALUE]]...
#include <fcntl.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdio>
#include <fstream>
#include <iostream>
#include <limits>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include <muster/muster.h>
#include <torch/torch.h>

namespace {

namespace fs = std::filesystem;
using muster::Event;
using muster::State;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

class Words {
 public:
  explicit Words(const std::vector<std::string>& words) {
    for (const std::string& word : words) {
      const std::size_t sign = word.find('=');
      values_[word.substr(0, sign)] = sign == std::string::npos ? "" : word.substr(sign + 1);
    }
  }

  bool has(const std::string& name) const { return values_.contains(name); }
  std::string text(const std::string& name) const { return has(name) ? values_.at(name) : ""; }
  std::int64_t number(const std::string& name, std::int64_t otherwise = 0) const {
    return has(name) ? std::stoll(text(name)) : otherwise;
  }

 private:
  std::map<std::string, std::string> values_;
};

// Leaves the file `waiting` for the test, and goes on when that has removed it.
void wait_for_the_test(const fs::path& folder) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  std::ofstream(folder / "waiting").close();
  while (fs::exists(folder / "waiting")) {
    if (std::chrono::steady_clock::now() > deadline) throw muster::Error("the test has not gone on");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

// So that a test knows where the run goes on, if it is killed in `step`.
void wait_for_the_last_save(const fs::path& folder, std::int64_t step, std::int64_t every) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(2);
  const std::int64_t saved = (step - 1) / every * every;
  while (saved > 0 && !fs::exists(folder / "checkpoints" / ("step-" + std::to_string(saved)))) {
    if (std::chrono::steady_clock::now() > deadline) throw muster::Error("the checkpoint has not come");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

// A logger of one's own, with a line "STEP NAME VALUE" for each value.
struct TextLog {
  fs::path path;

  void attach_to(muster::Engine& engine) const {
    const auto file = std::make_shared<std::ofstream>();
    engine.on_rank0(Event::Started, [file, path = path](const State& state) {
      std::ifstream old(path);
      std::uintmax_t kept = 0;
      for (std::string line; state.step > 0 && std::getline(old, line) && !old.eof();) {
        if (std::stoll(line) > state.step) break;
        kept += line.size() + 1;
      }
      *file = std::ofstream(path, std::ios::app);
      fs::resize_file(path, kept);
    });
    engine.on_rank0(Event::Recorded, [file](const State& state) {
      for (const auto& [name, value] : state.recorded) {
        *file << state.step << ' ' << name << ' ' << value << '\n';
      }
    });
    engine.on_rank0(Event::Saving, [file] { file->flush(); });
  }
};

void add_odd_tensors(const muster::TensorBoard& board, int rank) {
  const torch::Tensor ramp = torch::arange(24, torch::kByte) + rank;
  board.add_image("gray", torch::zeros({4, 6}));
  board.add_image("gray", ramp.view({4, 6}));
  board.add_image("colour", ramp.view({3, 2, 4}));
  board.add_image("grid", ramp.view({3, 4, 1, 2}));
  board.add_image("floats", torch::tensor({-1.0, 0.0, 0.2, 1.0, kInfinity, kNan}).view({1, 6}));
  board.add_histogram("ramp", torch::arange(300).view({10, 30}).t());
  board.add_histogram("constant", torch::full({5}, 2.5, torch::kBFloat16));
  board.add_histogram("partly finite", torch::tensor({kNan, -3e38, kInfinity, 3e38, -kInfinity}));
  board.add_histogram("sparse", torch::eye(3).to_sparse());
  board.add_histogram("not finite", torch::tensor({kNan, kInfinity}));
  board.add_histogram("empty", torch::empty({0}));
}

void print_under_a_bar(muster::World& world, const fs::path& folder) {
  const int rank = world.rank();
  const auto show = [&](const std::string& what) {
    world.log().set_status("[" + what + std::string(200, '#'));
    world.communicator().barrier();
  };
  show("first");
  for (int round = 0; round < 3; ++round) {
    std::cout << "cout " << rank << ' ' << round << '\n';
    std::cerr << "cerr " << rank << ' ' << round << '\n';
    show("round " + std::to_string(round));
    std::clog << "clog " << rank << ' ' << round << '\n' << std::flush;
    std::printf("printf %d %d\n", rank, round);
    std::fprintf(stderr, "fprintf %d %d\n", rank, round);
    world.log().info("log " + std::to_string(round));
  }
  std::cout << "begun " << rank << std::flush;
  show("between");
  std::cout << " and ended on " << ::fileno(stdout) << '\n';
  if (rank == 0) wait_for_the_test(folder);
  world.communicator().barrier();

  std::cerr << "never ended " << rank;
  std::jthread frames([&](const std::stop_token& stop) {
    for (int frame = 0; !stop.stop_requested(); ++frame) {
      world.log().set_status("[frame " + std::to_string(frame) + "]");
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  });
  if (rank == 0) wait_for_the_test(folder);
  world.communicator().barrier();
  frames = {};
  if (rank == 0 && std::freopen((folder / "stdout").c_str(), "w", stdout) != nullptr)
    std::cout << "to a file\n";
}

void redirect_and_close_stderr(muster::Log& log, const fs::path& file) {
  log.set_status("[first]");
  ::dup2(::open(file.c_str(), O_WRONLY | O_CREAT, 0666), STDERR_FILENO);
  log.set_status("[second]");
  log.info("logged");
  std::cerr << "printed\n";
  std::fclose(stderr);
  std::cerr << "too late\n";
  std::cout << (::fcntl(STDERR_FILENO, F_GETFD) < 0 ? " closed\n" : " open\n");
}

template <typename Logger>
void attach_to_two_engines(muster::World& world, const Logger& first, const Logger& second) {
  muster::Engine(world).attach(second);  // this one gives the folder up again
  muster::Engine trainer(world);
  trainer.attach(first);
  try {
    muster::Engine(world).attach(second);
  } catch (const muster::InputError& error) {
    world.log().warn(error.what());
  }
}

muster::Hyperparameters hyperparameters(const Words& words) {
  muster::Hyperparameters all = {{"lr", 0.1},         {"batch", words.number("batch", 512)},
                                 {"nesterov", true},  {"model", "résnet \"18\""},
                                 {"clip", kInfinity}, {"seed", std::numeric_limits<std::int64_t>::max()}};
  for (int i = 0; i < words.number("more_params"); ++i) all["p" + std::to_string(i)] = std::string(6000, '"');
  if (words.has("odd")) all["lr@start"] = 0;
  return all;
}

void record_values(muster::Engine& trainer, const Words& words) {
  const auto step = static_cast<double>(trainer.state().step);
  trainer.record("value",
                 step + static_cast<double>(words.number("offset") + 1000L * trainer.world().rank()));
  for (int i = 0; i < words.number("more_metrics"); ++i) trainer.record("m" + std::to_string(i), step);
  if (!words.has("odd")) return;
  for (const char* name : {"top@5", "../up", "bad \xff byte", "line\nbreak", "größe: 1"})
    trainer.record(name, step);
  trainer.record("nan", kNan);
  trainer.record("inf", -kInfinity);
}

void disturb(muster::Engine& trainer, const Words& words, const fs::path& folder) {
  const State& state = trainer.state();
  if (words.has("every") && (state.step == words.number("wait_at") || state.step == words.number("crash_at")))
    wait_for_the_last_save(folder, state.step, words.number("every"));
  if (state.step == words.number("wait_at") && trainer.world().rank() == 0) wait_for_the_test(folder);
  if (state.step == words.number("crash_at")) std::raise(SIGKILL);
  if (state.step == words.number("fail_at")) throw muster::Error("a failure");
  if (state.step == words.number("suspend_at")) trainer.suspend("the test asks");
}

}  // namespace

int main(int argc, char** argv) try {
  const fs::path folder = argv[1];
  const Words words({argv + 2, argv + argc});
  muster::World world;
  if (words.has("print")) {
    print_under_a_bar(world, folder);
    return 0;
  }
  if (words.has("redirect")) {
    redirect_and_close_stderr(world.log(), folder / "stderr");
    return 0;
  }
  if (words.has("two_engines")) {
    attach_to_two_engines(world, muster::MetricsLog(folder), muster::MetricsLog(folder / ""));
    attach_to_two_engines(world, muster::TensorBoard(folder), muster::TensorBoard(folder / "."));
    attach_to_two_engines(world, muster::Mlflow(folder), muster::Mlflow(folder));
    return 0;
  }
  if (words.has("sigpipe")) std::signal(SIGPIPE, SIG_IGN);

  muster::DistributedDataParallel model(torch::nn::Linear(40, 25), world);
  torch::optim::SGD optimizer(model.parameters(), 0.1);
  auto trainer = muster::make_trainer(world, model, optimizer, [&](int) {
    return model(torch::randn({8, 40}, world.device())).square().mean();
  });
  if (words.has("every")) trainer.attach(muster::Checkpoint(folder, {.every = words.number("every")}));
  if (words.has("own")) trainer.attach(TextLog{folder / "own.txt"});

  const muster::Hyperparameters settings = hyperparameters(words);
  if (words.has("tensorboard")) {
    const muster::TensorBoard board(
        folder, {.hyperparameters = settings, .histograms_of = &model.module(), .histograms_every = 5});
    trainer.on(Event::Started, [board] { board.add_image("first", torch::ones({2, 2})); });
    trainer.attach(board);
    trainer.on(Event::EpochCompleted, [&, board] {
      board.add_image("filters", model.module().weight.view({25, 1, 5, 8}).sigmoid());
    });
    if (words.has("odd")) {
      trainer.on(Event::IterationCompleted, [board] { board.add_histogram("twice", torch::ones(1)); });
      trainer.on(Event::FetchCompleted, [board] { board.add_histogram("twice", torch::ones(2)); });
      trainer.on(Event::Completed, [&, board] { add_odd_tensors(board, world.rank()); });
    }
    if (words.has("channels_last")) board.add_image("photo", torch::ones({32, 32, 3}));
  }
  if (words.has("engine_gone")) {
    const muster::TensorBoard board(folder);
    muster::Engine(world).attach(board);
    board.add_histogram("late", torch::ones(1));
  }
  if (words.has("mlflow")) {
    const std::string experiment = words.text("mlflow");
    muster::MlflowOptions options{.experiment = experiment, .hyperparameters = settings};
    options.tags = {{"owner", "a & b"}};
    options.timeout = std::chrono::milliseconds(words.number("timeout", 60'000));
    trainer.attach(muster::Mlflow(folder, options));
  }

  trainer.on(Event::IterationStarted, [&] { disturb(trainer, words, folder); });
  trainer.on(Event::IterationCompleted, [&] { record_values(trainer, words); });
  trainer.on(Event::Completed, [&] { trainer.record("final", static_cast<double>(words.number("offset"))); });
  trainer.run(std::vector<int>(10), {.max_steps = words.number("steps", 20)});
  if (words.has("sigpipe")) std::raise(SIGPIPE);
} catch (...) {
  return muster::report_failure();
}
