#include <memory>
#include <optional>
#include <utility>

#include <muster/metrics_log.h>

#include "formats/metrics_file.h"

namespace muster {

MetricsLog::MetricsLog(std::filesystem::path run_folder) : run_folder_(std::move(run_folder)) {}

void MetricsLog::attach_to(Engine& engine) const {
  const auto file = std::make_shared<std::optional<formats::MetricsFile>>();
  engine.on_rank0(Event::Started, [file, path = run_folder_ / "metrics.jsonl"](const State& state) {
    file->emplace(path, state.step);
  });
  engine.on_rank0(Event::Recorded, [file](const State& state) {
    file->value().append(state.step, state.epoch, state.recorded);
  });
  engine.on_rank0(Event::Saving, [file] { file->value().sync(); });
}

}  // namespace muster
