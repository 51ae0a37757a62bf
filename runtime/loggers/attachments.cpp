// Ties the loggers to an engine's events. What they write, and how, is in files that need no LibTorch.
#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <ATen/ATen.h>
#include <muster/metrics_log.h>
#include <muster/mlflow.h>
#include <muster/tensorboard.h>
#include <torch/nn/module.h>

#include "formats/metrics_file.h"
#include "runtime/loggers/mlflow/sender.h"
#include "runtime/loggers/tensorboard/event_files.h"

namespace muster {
namespace {

// A run drops the steps after its own, so a second engine, such as an evaluator, would erase the log of the
// first. The claim lasts while a copy of the result does, which one of the engine's handlers must hold.
std::shared_ptr<const Engine> claim(const Engine& engine, const std::string& logger,
                                    const std::filesystem::path& folder) {
  static std::mutex mutex;
  static std::map<std::filesystem::path, std::weak_ptr<const Engine>> owners;
  const std::scoped_lock lock(mutex);
  std::weak_ptr<const Engine>& owner = owners[std::filesystem::absolute(folder / logger).lexically_normal()];
  if (!owner.expired()) {
    throw InputError("another " + logger + " writes to " + folder.string() +
                     " already, and they would erase each other's steps; give each a folder of its own");
  }
  std::shared_ptr<const Engine> held(&engine, [](const Engine*) {});
  owner = held;
  return held;
}

tensorboard::Summary histogram_of(const std::string& name, const at::Tensor& tensor) {
  if (!tensor.defined()) return {};
  at::Tensor values = tensor.detach().cpu().to_dense();
  if (values.is_complex()) values = values.abs();
  values = values.to(at::kFloat).contiguous();
  return tensorboard::histogram(name,
                                {values.const_data_ptr<float>(), static_cast<std::size_t>(values.numel())});
}

// [N, C, H, W]
at::Tensor checked_images(const std::string& name, const at::Tensor& tensor) {
  constexpr std::int64_t kMostValues = std::int64_t{1} << 28;  // the encoder counts in int
  if (!tensor.defined()) throw InputError("the image '" + name + "' is an undefined tensor");
  at::Tensor images = tensor.detach();
  while (tensor.dim() >= 2 && images.dim() < 4) images = images.unsqueeze(0);
  if (images.dim() != 4 || images.size(1) == 2 || images.size(1) > 4 || images.numel() == 0 ||
      images.numel() > kMostValues) {
    throw InputError(
        c10::str("the image '", name, "' has the shape ", tensor.sizes(),
                 ", but must be [H, W], [C, H, W] or [N, C, H, W], with 1, 3 or 4 channels and 1 to "
                 "2^28 values"));
  }
  return images;
}

tensorboard::Summary grid_of(const std::string& name, at::Tensor images) {
  images = images.cpu();
  if (images.scalar_type() != at::kByte) {
    images = images.to(at::kFloat).nan_to_num().clamp(0, 1).mul(255).round().to(at::kByte);
  }
  const std::int64_t count = images.size(0);
  const std::int64_t channels = images.size(1);
  const std::int64_t height = images.size(2);
  const std::int64_t width = images.size(3);
  const auto columns = static_cast<std::int64_t>(std::ceil(std::sqrt(count)));
  const std::int64_t rows = (count + columns - 1) / columns;
  const at::Tensor grid =
      at::cat({images, images.new_zeros({rows * columns - count, channels, height, width})})
          .reshape({rows, columns, channels, height, width})
          .permute({0, 3, 1, 4, 2})
          .contiguous();
  return tensorboard::image(name, {.bytes = grid.const_data_ptr<std::uint8_t>(),
                                   .height = static_cast<int>(rows * height),
                                   .width = static_cast<int>(columns * width),
                                   .channels = static_cast<int>(channels)});
}

}  // namespace

MetricsLog::MetricsLog(std::filesystem::path run_folder) : run_folder_(std::move(run_folder)) {}

void MetricsLog::attach_to(Engine& engine) const {
  const auto file = std::make_shared<std::optional<formats::MetricsFile>>();
  const auto held = claim(engine, "MetricsLog", run_folder_);
  engine.on_rank0(Event::Started, [file, held, path = run_folder_ / "metrics.jsonl"](const State& state) {
    file->emplace(path, state.step);
  });
  engine.on_rank0(Event::Recorded, [file](const State& state) {
    file->value().append(state.step, state.epoch, state.recorded);
  });
  engine.on_rank0(Event::Saving, [file] { file->value().sync(); });
}

class TensorBoard::Writer {
 public:
  Writer(std::filesystem::path folder, TensorBoardOptions options)
      : folder_(std::move(folder)), options_(std::move(options)) {
    if (options_.histograms_every < 1) {
      throw InputError(c10::str("histograms_every must be at least 1, not ", options_.histograms_every));
    }
  }

  static void attach(const std::shared_ptr<Writer>& self, Engine& engine) {
    if (!self->engine_.expired()) throw InputError("this TensorBoard is attached to an engine already");
    const auto held = claim(engine, "TensorBoard", self->folder_);
    self->engine_ = held;
    self->files_.reset();
    engine.on_rank0(Event::Restoring, [self, held] { self->files_.reset(); });
    engine.on_rank0(Event::Started, [self](const State& state) { self->start(state.step); });
    if (self->options_.histograms_of) {
      engine.on_rank0(Event::IterationCompleted, {.every = self->options_.histograms_every},
                      [self] { self->add_parameters(); });
    }
    engine.on_rank0(Event::Recorded, [self](const State& state) {
      for (const auto& [name, value] : state.recorded) self->add(tensorboard::scalar(name, value));
    });
    // Not at Settled: the next fetch is still in that step, and to replace what is written takes a new file.
    engine.on_rank0(Event::IterationStarted, [self](const State& state) { self->files_->go_to(state.step); });
    engine.on_rank0(Event::Saving, [self] { self->files_->sync(); });
    engine.on_rank0(Event::Completed, [self] { self->end(); });
    engine.on_rank0(Event::Failed, [self] { self->end(); });
  }

  bool writes() const {
    if (engine_.expired()) throw InputError("attach a TensorBoard to an engine before adding to it");
    return engine_.lock()->world().rank() == 0;
  }

  void add(tensorboard::Summary summary) {
    if (!files_) return early_.push_back(std::move(summary));
    files_->add(engine_.lock()->state().step, std::move(summary));
    if (ended_) files_->flush();
  }

 private:
  void start(std::int64_t step) {
    files_.emplace(folder_, step, options_.hyperparameters);
    ended_ = false;
    for (tensorboard::Summary& summary : std::exchange(early_, {})) add(std::move(summary));
  }

  void end() {
    ended_ = true;
    if (files_) files_->flush();
  }

  void add_parameters() {
    for (const auto& parameter : options_.histograms_of->named_parameters()) {
      if (!parameter->defined()) continue;
      add(histogram_of("weights/" + parameter.key(), parameter.value()));
      add(histogram_of("gradients/" + parameter.key(), parameter->grad()));
    }
  }

  std::filesystem::path folder_;
  TensorBoardOptions options_;
  std::weak_ptr<const Engine> engine_;  // a handle may outlive it
  std::optional<tensorboard::EventFiles> files_;
  std::vector<tensorboard::Summary> early_;  // from before the run has found its first step
  bool ended_ = false;                       // so that no event is left to flush
};

TensorBoard::TensorBoard(std::filesystem::path run_folder, TensorBoardOptions options)
    : writer_(std::make_shared<Writer>(std::move(run_folder), std::move(options))) {}

void TensorBoard::attach_to(Engine& engine) const { Writer::attach(writer_, engine); }

void TensorBoard::add_image(const std::string& name, const at::Tensor& image) const {
  if (writer_->writes()) writer_->add(grid_of(name, checked_images(name, image)));
}

void TensorBoard::add_histogram(const std::string& name, const at::Tensor& values) const {
  if (writer_->writes()) writer_->add(histogram_of(name, values));
}

Mlflow::Mlflow(std::filesystem::path run_folder, MlflowOptions options)
    : run_folder_(std::move(run_folder)), options_(std::move(options)) {}

void Mlflow::attach_to(Engine& engine) const {
  std::optional<mlflow::Settings> settings;
  if (engine.world().rank() == 0) {  // other hosts need neither the variables nor libcurl
    settings.emplace(run_folder_, options_);
    settings->restarted = engine.world().restart_count() > 0;
    mlflow::load_curl();
  }
  const auto sender = std::make_shared<std::optional<mlflow::Sender>>();
  const auto held = claim(engine, "Mlflow", run_folder_);
  engine.on_rank0(Event::Restoring, [sender, held] { *sender = std::nullopt; });
  engine.on_rank0(Event::Started, [sender, settings, &log = engine.world().log()](const State& state) {
    sender->emplace(*settings, state.step, log);
  });
  engine.on_rank0(Event::Recorded,
                  [sender](const State& state) { sender->value().record(state.step, state.recorded); });
  engine.on_rank0(Event::Saving, [sender] { sender->value().sync(); });
  engine.on_rank0(Event::Completed, [sender](const State& state) {
    const bool suspended = state.outcome == Outcome::Suspended;
    sender->value().end(suspended ? mlflow::Ending::Suspended : mlflow::Ending::Finished);
  });
  engine.on_rank0(Event::Failed, [sender] {
    if (*sender) sender->value().end(mlflow::Ending::Failed);
  });
}

}  // namespace muster
