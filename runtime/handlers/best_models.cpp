#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <optional>
#include <string_view>
#include <vector>

#include <muster/best_models.h>

#include "formats/files.h"
#include "runtime/checkpoint/tensor_bytes.h"
#include "runtime/handlers/handler_state.h"

namespace muster {
namespace {

// The files of one score in a folder: step-STEP.LABEL.VALUE.safetensors.
class Shelf {
 public:
  Shelf(std::filesystem::path folder, Score score, int keep)
      : folder_(std::move(folder)),
        score_(std::move(score)),
        label_(handlers::label_of(score_.metric)),
        keep_(keep) {}

  void open(std::int64_t step, Log& log) const {
    formats::create_folder(folder_);
    const std::vector<Model> models = ranking();
    if (models.empty() || (step > 0 && models.front().step <= step)) return;
    const std::string notice = path_of(models.front()).string() +
                               " is there already, and this run's models must do better to replace it";
    step == 0 ? log.warn(notice) : log.info(notice);  // a crash may have undone its step, which is no fault
  }

  // After a resume a step may be offered again: it then finds itself, and finishes what a crash cut short.
  void offer(std::int64_t step, double value, const std::function<StateDict()>& weights) const {
    if (!std::isfinite(value)) return;
    const Model offered{step, value};
    std::vector<Model> models = ranking();
    std::erase(models, offered);
    const auto place =
        std::ranges::find_if(models, [&](const Model& other) { return better(offered, other); });
    if (place - models.begin() >= keep_) return;

    const std::string bytes = checkpoint::to_bytes(weights());
    if (place == models.begin()) formats::replace_file(folder_ / "best.safetensors", bytes);
    formats::replace_file(path_of(offered), bytes);
    models.insert(place, offered);
    for (std::size_t worse = keep_; worse < models.size(); ++worse)
      std::filesystem::remove(path_of(models[worse]));
  }

 private:
  struct Model {
    std::int64_t step = 0;
    double value = 0;
    bool operator==(const Model&) const = default;
  };

  bool better(const Model& a, const Model& b) const {
    if (a.value == b.value) return a.step < b.step;
    return (a.value > b.value) == score_.higher_is_better;
  }

  std::filesystem::path path_of(const Model& model) const {
    std::array<char, 32> digits{};  // the fewest that give the value back
    char* end = std::to_chars(digits.begin(), digits.end(), model.value).ptr;
    return folder_ /
           c10::str("step-", model.step, ".", label_, ".", std::string(digits.data(), end), ".safetensors");
  }

  std::optional<Model> model_in(const std::filesystem::path& path) const {
    const std::string name = path.filename().string();
    const std::size_t label = name.find("." + label_ + ".");
    if (!name.starts_with("step-") || label == std::string::npos) return std::nullopt;
    Model model;
    const char* end = name.data() + name.size();
    std::from_chars(name.data() + std::string_view("step-").size(), end, model.step);
    std::from_chars(name.data() + label + label_.size() + 2, end, model.value);
    return path_of(model) == path && std::isfinite(model.value) ? std::optional(model) : std::nullopt;
  }

  std::vector<Model> ranking() const {
    std::vector<Model> models;
    for (const std::filesystem::directory_entry& entry : std::filesystem::directory_iterator(folder_)) {
      if (const auto model = model_in(entry.path())) models.push_back(*model);
    }
    std::ranges::sort(models, [this](const Model& a, const Model& b) { return better(a, b); });
    return models;
  }

  std::filesystem::path folder_;
  Score score_;
  std::string label_;
  int keep_;
};

}  // namespace

BestModels::BestModels(std::filesystem::path folder, Score score, BestModelsOptions options)
    : folder_(std::move(folder)), score_(std::move(score)), options_(std::move(options)) {
  if (options_.keep < 1) throw InputError(c10::str("keep must be at least 1, not ", options_.keep));
}

void BestModels::attach_to(Engine& engine) const {
  if (!options_.weights && !engine.parts().contains("model")) {
    throw InputError("BestModels needs the option `weights`, or an engine that tracks a part named 'model'");
  }
  const std::function<StateDict()> weights =
      options_.weights ? options_.weights : engine.parts().at("model").save;
  const Shelf shelf(folder_, score_, options_.keep);
  engine.on_rank0(Event::Started,
                  [&engine, shelf](const State& state) { shelf.open(state.step, engine.world().log()); });
  engine.on_rank0(Event::measured(score_.metric),
                  [shelf, weights, metric = score_.metric](const State& state) {
                    shelf.offer(state.step, state.metrics.at(metric), weights);
                  });
}

}  // namespace muster
