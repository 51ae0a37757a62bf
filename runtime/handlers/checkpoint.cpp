#include <memory>
#include <utility>

#include <muster/checkpoint.h>

namespace muster {

Checkpoint::Checkpoint(std::filesystem::path run_folder, CheckpointOptions options)
    : run_folder_(std::move(run_folder)), options_(options) {
  if (options_.every < 0) throw InputError(c10::str("every must be at least 0, not ", options_.every));
}

void Checkpoint::attach_to(Engine& engine) const {
  const auto store = std::make_shared<CheckpointStore>(engine.world(), run_folder_,
                                                       CheckpointStoreOptions{.keep = options_.keep});
  engine.on(Event::Restoring, [&engine, store] { store->restore(engine.parts()); });
  engine.on(Event::Settled, [&engine, store, every = options_.every](const State& state) {
    const bool due = every == 0 ? state.epoch_step == 0 : state.step % every == 0;
    if (!due && state.outcome == Outcome::Running) return;
    engine.fire(Event::Saving);
    store->save(state.step, engine.parts());
  });
}

}  // namespace muster
