#include <forward_list>

#include "tests/runtime/one_process.h"
#include "tests/scratch_folder.h"

namespace muster {
namespace {

namespace nn = torch::nn;
namespace optim = torch::optim;
namespace fs = std::filesystem;
using MakeOptimizer = std::function<std::unique_ptr<optim::Optimizer>(const std::vector<at::Tensor>&)>;

template <typename Optimizer, typename Options>
MakeOptimizer optimizer_with(const Options& options) {
  return [options](const std::vector<at::Tensor>& tensors) {
    return std::make_unique<Optimizer>(tensors, options);
  };
}

const MakeOptimizer sgd = optimizer_with<optim::SGD>(optim::SGDOptions(0.1).momentum(0.9));

struct Crash {};

// All that a program makes anew when it is restarted. Each rank has a folder of its own, and only rank 0's is
// used.
struct Program {
  explicit Program(const MakeOptimizer& make, std::int64_t hidden = 6)
      : model(seeded_model(hidden), world(), {.sync_batch_norm = true}),
        optimizer(make(model.parameters())) {}

  static nn::Sequential seeded_model(std::int64_t hidden) {
    torch::manual_seed(world().rank());
    return nn::Sequential(nn::Conv1d(2, hidden, 1), nn::BatchNorm1d(hidden), nn::Dropout(0.3), nn::Flatten(),
                          nn::Linear(3 * hidden, 3));
  }

  at::Tensor loss(const Batch& batch) { return torch::cross_entropy_loss(model(batch.data), batch.target); }

  StateDict train(const fs::path& folder, const RunOptions& options, std::int64_t crash_at = 0) {
    auto trainer = make_trainer(world(), model, *optimizer, [&](const Batch& batch) { return loss(batch); });
    trainer.attach(Checkpoint(folder, {.every = 2}));
    trainer.on(Event::EpochStarted, [&] {
      optim::OptimizerOptions& group = optimizer->param_groups()[0].options();
      group.set_lr(group.get_lr() / 2);
    });
    trainer.on(Event::IterationCompleted, [&](const State& state) {
      if (state.step == crash_at) throw Crash();
    });
    trainer.run(loader, options);
    return state_dict(model.module());
  }

  // Takes at most `steps` steps in a loop of its own.
  StateDict train_by_hand(const fs::path& folder, std::int64_t steps) {
    CheckpointStore store(world(), folder);
    const Parts parts = {{"model", stateful(model.module())},
                         {"optimizer", stateful(*optimizer, model.module())},
                         {"data", stateful(loader)}};
    std::int64_t step = store.restore(parts).value_or(0);
    while (loader.epoch() < 2) {
      for (const Batch& batch : loader) {
        if (steps-- == 0) throw Crash();
        optimizer->zero_grad();
        loss(batch).backward();
        optimizer->step();
        store.save(++step, parts);
      }
    }
    return state_dict(model.module());
  }

  DistributedDataParallel<nn::SequentialImpl> model;
  std::unique_ptr<optim::Optimizer> optimizer;
  DataLoader loader{
      Dataset(shared_noise({16, 2, 3}, at::kFloat), labels(16, 3)), world(), {.global_batch = 5}};
};

void expect_identical(const StateDict& actual, const StateDict& expected) {
  ASSERT_EQ(actual.size(), expected.size());
  for (const auto& [name, tensor] : expected) EXPECT_TRUE(close(actual.at(name), tensor)) << name;
}

TEST(Checkpoint, ARunResumedAfterAnyStepEqualsAnUnbrokenOne) {
  const StateDict unbroken = Program(sgd).train(ScratchFolder().path(), {.epochs = 2});
  for (std::int64_t step = 1; step <= 8; ++step) {
    const ScratchFolder folder;
    EXPECT_THROW(Program(sgd).train(folder.path(), {.epochs = 2}, step), Crash);
    expect_identical(Program(sgd).train(folder.path(), {.epochs = 2}), unbroken);
    EXPECT_EQ(fs::is_empty(folder.path()), world().rank() != 0);
  }
}

TEST(Checkpoint, SoDoesALoopOfTheUsersOwn) {
  const StateDict unbroken = Program(sgd).train_by_hand(ScratchFolder().path(), 8);
  const ScratchFolder folder;
  for (const int steps : {1, 3, 2}) EXPECT_THROW(Program(sgd).train_by_hand(folder.path(), steps), Crash);
  expect_identical(Program(sgd).train_by_hand(folder.path(), 2), unbroken);
}

TEST(Checkpoint, ExtendsAFinishedRunWithEveryStockOptimizer) {
  for (const MakeOptimizer& make :
       {sgd, optimizer_with<optim::SGD>(optim::SGDOptions(0.1)),
        optimizer_with<optim::Adam>(optim::AdamOptions()),
        optimizer_with<optim::AdamW>(optim::AdamWOptions().amsgrad(true)),
        optimizer_with<optim::Adagrad>(optim::AdagradOptions().lr_decay(0.1)),
        optimizer_with<optim::RMSprop>(optim::RMSpropOptions().momentum(0.5).centered(true))}) {
    const StateDict unbroken = Program(make).train(ScratchFolder().path(), {.epochs = 2});
    const ScratchFolder folder;
    Program(make).train(folder.path(), {.max_steps = 3});
    Program(make).train(folder.path(), {.epochs = 1});
    expect_identical(Program(make).train(folder.path(), {.epochs = 2}), unbroken);
    expect_identical(Program(make).train(folder.path(), {.epochs = 2}), unbroken);
  }
}

TEST(Checkpoint, RefusesAnotherModelOrOptimizerOnAllRanks) {
  const ScratchFolder folder;
  Program(sgd).train(folder.path(), {});
  EXPECT_THAT([&] { Program(sgd, 7).train(folder.path(), {}); },
              throws<InputError>("model: '0.bias' was saved as Float [6] but is now Float [7]"));
  EXPECT_THAT([&] { Program(optimizer_with<optim::Adam>(optim::AdamOptions())).train(folder.path(), {}); },
              throws<InputError>("optimizer: it was SGD and is now Adam"));
}

TEST(Checkpoint, RefusesSettingsThatNeedOtherState) {
  const ScratchFolder folder;
  Program(optimizer_with<optim::Adam>(optim::AdamOptions())).train(folder.path(), {});
  Program changed(optimizer_with<optim::Adam>(optim::AdamOptions().amsgrad(true)));
  EXPECT_THAT([&] { changed.train(folder.path(), {}); }, throws<InputError>("max_exp_avg_sq' was not saved"));
}

struct Homemade : optim::Optimizer {
  Homemade(const std::vector<at::Tensor>& parameters, const optim::LBFGSOptions& options)
      : Optimizer(parameters, std::make_unique<optim::LBFGSOptions>(options)) {}
  at::Tensor step(LossClosure) override { return {}; }
};

TEST(Checkpoint, RefusesAnOptimizerThatItCannotSaveBeforeTheFirstStep) {
  Program program(optimizer_with<Homemade>(optim::LBFGSOptions()));
  EXPECT_THAT([&] { program.train(ScratchFolder().path(), {}, 1); }, throws<InputError>("Homemade"));
}

TEST(Checkpoint, AFailureOnRank0ReachesAllRanks) {
  const ScratchFolder folder;
  CheckpointStore store(world(), folder.path());
  fs::remove_all(folder / "checkpoints");
  store.save(1, {});
  EXPECT_THAT([&] { store.wait(); }, throws<std::exception>("checkpoints"));
  EXPECT_THAT([&] { store.save(1, {{"../x", {}}}); }, throws<InputError>("cannot be named"));
}

TEST(Checkpoint, ResumesAnyRangeWithThePartsOfTheUser) {
  const ScratchFolder folder;
  const auto sum_until = [&](std::int64_t steps) {
    at::Tensor sum = at::zeros({}, at::kLong);
    Engine engine(world());
    engine.track("sum", {.save = [&] { return StateDict{{"value", sum}}; },
                         .load = [&](const StateDict& state) { sum = state.at("value"); },
                         .per_rank = true});
    engine.attach(Checkpoint(folder.path()));
    const auto add = [&](int value) { sum += value * (world().rank() + 1); };
    engine.run(std::forward_list{1, 10, 100}, add, {.max_steps = steps});
    return sum.item<std::int64_t>() / (world().rank() + 1);
  };
  EXPECT_EQ(sum_until(2), 11);
  EXPECT_EQ(sum_until(3), 111);
  EXPECT_EQ(sum_until(7), 223);
}

TEST(Safetensors, KeepsEveryTypeShapeAndLayout) {
  StateDict tensors = {{"scalar", at::scalar_tensor(2.5)},
                       {"empty", at::zeros({0, 3})},
                       {"strided", shared_noise({2, 3, 4, 5}).contiguous(at::MemoryFormat::ChannelsLast)}};
  for (const auto type : {at::kBool, at::kByte, at::kShort, at::kLong, at::kHalf, at::kBFloat16}) {
    tensors[c10::toString(type)] = at::arange(5).to(type);
  }
  const ScratchFolder folder;
  save_safetensors(folder / "new/file", tensors);
  const StateDict loaded = load_safetensors(folder / "new/file");
  expect_identical(loaded, tensors);
  for (const auto& [name, tensor] : tensors) EXPECT_EQ(loaded.at(name).scalar_type(), tensor.scalar_type());

  fs::resize_file(folder / "new/file", 100);
  EXPECT_THAT([&] { load_safetensors(folder / "new/file"); }, throws<InputError>("ends inside its header"));
  EXPECT_THAT([&] { load_safetensors(folder / "none"); }, throws<InputError>("no file"));
}

}  // namespace
}  // namespace muster
