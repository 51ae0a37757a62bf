// Resuming a run with most kinds of part: from an old checkpoint, a spoilt one, or with other settings.
#include <random>

#include "formats/files.h"
#include "formats/manifest.h"
#include "tests/engine/logged.h"
#include "tests/runtime/one_process.h"
#include "tests/scratch_folder.h"

namespace muster {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

const fs::path kVersion1 = fs::path(FIXTURES) / "checkpoints/v1/step-4";

at::Tensor waves(at::IntArrayRef shape) {
  return at::arange(c10::multiply_integers(shape), at::kFloat).mul(1.7).sin().view(shape);
}

// The run that wrote the fixture. Keep it as it is: it draws no random number, so any world computes the
// same.
struct SmallRun {
  static torch::nn::Sequential net() {
    torch::nn::Sequential layers(torch::nn::Linear(2, 3), torch::nn::BatchNorm1d(3), torch::nn::Tanh(),
                                 torch::nn::Linear(3, 2));
    for (const at::Tensor& parameter : layers->parameters())
      parameter.detach().copy_(waves(parameter.sizes()).cos());
    return layers;
  }

  std::map<std::string, double> run(
      const fs::path& folder, const CheckpointOptions& options,
      const std::function<void(Engine&)>& prepare = [](Engine&) {}) {
    const Meter meter(world(), {{"accuracy", metrics::accuracy()}});
    auto trainer = make_trainer(world(), model, optimizer,
                                [&](const Batch& batch) {
                                  const at::Tensor output = model(batch.data);
                                  meter.add({output, batch.target}, batch.weight);
                                  return torch::cross_entropy_loss(output, batch.target);
                                },
                                {.max_gradient_norm = 5});
    const Score score = minimize("train/loss");
    trainer.attach(Checkpoint(folder, options));
    trainer.attach(meter);
    trainer.attach(average);
    trainer.attach(RunningAverage("train/loss"));
    trainer.attach(NonFiniteGuard());
    trainer.attach(EarlyStopping(score, {.patience = 50}));
    trainer.attach(TimeLimit({.total = std::chrono::hours(1)}));
    trainer.attach(
        Scheduler(optimizer, schedules::cosine(),
                  {.plateau = Plateau{.score = score, .factor = 0.5, .patience = 2, .threshold = 0.9}}));
    prepare(trainer);
    return trainer.run(loader, {.epochs = 3}).metrics;
  }

  DistributedDataParallel<torch::nn::SequentialImpl> model{net(), world(), {.sync_batch_norm = true}};
  FusedSGD optimizer{model.parameters(),
                     torch::optim::SGDOptions(0.1).momentum(0.9),
                     {.shard_over = world().communicator()}};
  WeightAverage average{model.module(), {.decay = 0.5}};
  DataLoader loader{Dataset(waves({18, 2}), at::arange(18) % 2), world(), {.global_batch = 6}};
};

// For a new version of the format: run it alone, and copy step-4/ from the folder that it names.
TEST(StoredRun, DISABLED_WritesAFixture) {
  const fs::path folder = fs::temp_directory_path() / "muster-fixture";
  SmallRun().run(folder, {.every = 4, .fresh = true});
  EXPECT_TRUE(fs::exists(folder / "checkpoints/step-4"));
  std::cout << folder << "\n";
}

TEST(StoredRun, GoesOnFromACheckpointOfVersion1) {
  SmallRun unbroken;
  const auto expected = unbroken.run(ScratchFolder().path(), {});
  SmallRun resumed;
  State start;
  std::map<std::string, double> metrics;
  const std::string log = logged_by([&] {
    metrics = resumed.run(ScratchFolder().path(), {.resume_from = kVersion1}, [&](Engine& engine) {
      engine.on(Event::Started, [&](const State& state) { start = state; });
    });
  });
  EXPECT_THAT(log, AllOf(Not(HasSubstr("afresh")), Not(HasSubstr("not used")), Not(HasSubstr("holds"))));
  EXPECT_EQ(std::tuple(start.step, start.epoch, start.epoch_step, start.samples), std::tuple(4, 2, 1, 24.0));
  EXPECT_TRUE(same_state(resumed.model.module(), unbroken.model.module(), 1e-4));
  EXPECT_TRUE(
      close(resumed.average.weights().at("3.weight"), unbroken.average.weights().at("3.weight"), 1e-4));
  for (const auto& [name, value] : expected) EXPECT_NEAR(metrics.at(name), value, 1e-4) << name;
}

// Changes one entry of one file, and gives the manifest the new checksum. Returns what it has done.
std::string spoil(const fs::path& checkpoint, std::mt19937& random) {
  const auto any_of = [&](const auto& all) { return *std::next(std::begin(all), random() % std::size(all)); };
  formats::Manifest manifest = formats::decode_manifest(formats::read_file(checkpoint / "manifest.json"));
  const std::string file = random() % 3 == 0 ? "engine.safetensors" : any_of(manifest.files).first;
  StateDict state = load_safetensors(checkpoint / file);
  auto [name, tensor] = any_of(state);
  const std::int64_t wholes[] = {-1, 0, 7, 1 << 30, std::int64_t{1} << 40, INT64_MAX, INT64_MIN};
  const double reals[] = {-1, 0, 1e30, HUGE_VAL, NAN};
  switch (random() % 8) {
    case 0: state.erase(name); break;
    case 1: state[name] = tensor.to(any_of(std::array{at::kBool, at::kByte, at::kLong, at::kHalf})); break;
    case 2: state[name] = at::ones(any_of(std::array{0, 1, 5057}), tensor.scalar_type()); break;
    default:
      state[name] = tensor.is_floating_point()
                        ? at::full_like(tensor, any_of(reals))
                        : at::full(tensor.sizes(), any_of(wholes), at::kLong).to(tensor.scalar_type());
  }
  save_safetensors(checkpoint / file, state);
  manifest.files[file] = formats::FileDigest::of(formats::read_file(checkpoint / file));
  formats::replace_file(checkpoint / "manifest.json", formats::encode_manifest(manifest));
  return c10::str(file, ": ", name, " is ",
                  state.contains(name) ? c10::str(state[name].flatten().slice(0, 0, 1)) : "gone");
}

TEST(StoredRun, AbsurdContentsWithGoodChecksumsAreRefusedOrHarmless) {
  struct Survived {};
  std::mt19937 random(GTEST_FLAG_GET(random_seed));
  const int trials = world().size() == 1 ? 40 : 5;
  int refused = 0;
  at::set_num_threads(1);  // more only cost time at this size
  for (int trial = 0; trial < trials; ++trial) {
    const ScratchFolder folder;
    fs::copy(kVersion1, folder / "spoilt");
    SCOPED_TRACE(spoil(folder / "spoilt", random));
    int steps = 0;
    const auto a_few_steps = [&](Engine& engine) {
      engine.on(Event::IterationStarted, [&] {
        if (++steps > 3) throw Survived();
      });
    };
    try {
      logged_by([&] {
        SmallRun().run(folder / "run", {.every = 1000, .resume_from = folder / "spoilt"}, a_few_steps);
      });
    } catch (const InputError&) {
      ++refused;
    } catch (const Survived&) {  // NOLINT(bugprone-empty-catch): such values may well occur
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), HasSubstr("not finite"));  // as may such weights
    }
  }
  EXPECT_GT(refused, trials / 5);
}

// Two epochs of one step, in each of which a handler halves the rate.
struct Halving {
  explicit Halving(const torch::optim::SGDOptions& options) : optimizer(model.parameters(), options) {}

  std::string run(const fs::path& folder, std::int64_t epochs, const Settings& own = {}) {
    Engine engine(world());
    engine.track("optimizer", stateful(optimizer, model));
    engine.track("data_files", {.settings = [&] { return own; }});
    engine.attach(Checkpoint(folder));
    return logged_by([&] {
      engine.run(std::vector{1}, [&](int) { group().set_lr(group().get_lr() / 2); }, {.epochs = epochs});
    });
  }

  torch::optim::OptimizerOptions& group() { return optimizer.param_groups()[0].options(); }

  torch::nn::LinearImpl model{1, 1};
  torch::optim::SGD optimizer;
};

TEST(Settings, AResumeSaysWhatDiffersAndANewRateScalesTheSavedOne) {
  const ScratchFolder folder;
  Halving first(8);
  first.run(folder.path(), 1);
  EXPECT_THAT(first.run(folder.path(), 2), Not(HasSubstr("optimizer.lr"))) << "its rate is the run's by now";

  Halving second(torch::optim::SGDOptions(80).momentum(0.5));
  EXPECT_THAT(
      second.run(folder.path(), 3),
      AllOf(HasSubstr("optimizer.lr was 8 and is now 80; the new value holds"),
            HasSubstr("optimizer.momentum was 0 and is now 0.5"), HasSubstr(" epochs was 2 and is now 3"),
            HasSubstr("extending the run, which had ended at step 2")));
  EXPECT_EQ(second.group().get_lr(), 10);

  Halving third(torch::optim::SGDOptions(80).momentum(0.5));
  EXPECT_THAT(third.run(folder.path(), 3), Not(HasSubstr(" and is now ")));
  EXPECT_EQ(third.group().get_lr(), 10);
}

TEST(Settings, ANewRateUnderASchedulerIsToldOnce) {
  SmallRun faster;
  faster.optimizer.param_groups()[0].options().set_lr(0.2);
  EXPECT_THAT(logged_by([&] { faster.run(ScratchFolder().path(), {.resume_from = kVersion1}); }),
              AllOf(HasSubstr("optimizer.lr was 0.1 and is now 0.2"), Not(HasSubstr("the schedule's"))));
}

TEST(Settings, AProgramMayHaveItsOwnAndRefuseAChange) {
  const ScratchFolder folder;
  const auto run_with = [&](const std::string& vocabulary, double dropout) {
    const Settings own = {{"dropout", {dropout}},
                          {"vocabulary", {vocabulary, OnChange::Refuse, "tokens have other meanings"}}};
    return Halving(1).run(folder.path(), 1, own);
  };
  run_with("a\xff", 0.1);
  EXPECT_THAT(run_with("a\xff", 0.25), HasSubstr("data_files.dropout was 0.1 and is now 0.25"));
  EXPECT_THAT([&] { run_with("b", 0.1); },
              throws<InputError>("vocabulary was a%FF and is now b, so tokens have other meanings; undo the "
                                 "change, or use --fresh"));
}

}  // namespace
}  // namespace muster
