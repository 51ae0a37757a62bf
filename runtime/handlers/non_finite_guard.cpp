#include <algorithm>
#include <cmath>
#include <deque>
#include <memory>
#include <optional>
#include <vector>

#include <muster/non_finite_guard.h>

#include "os/host.h"
#include "runtime/checkpoint/entries.h"
#include "runtime/handlers/handler_state.h"
#include "runtime/optim/tensor_lists.h"
#include "runtime/parallel/trail.h"

namespace muster {
namespace {

class StepGuard {
 public:
  StepGuard(Trainer& trainer, std::int64_t max_skips) : trainer_(trainer), max_skips_(max_skips) {}

  // Once a gradient has been reduced, nothing tells whose it was, so each is seen on its way to the bucket.
  void watch_gradients() {
    if (scales_loss()) return;
    for (const auto& item : trainer_.model().module().named_parameters()) {
      if (!item.value().requires_grad()) continue;
      Hook& hook = hooks_.emplace_back(Hook{item.value(), "the gradient of " + item.key()});
      hook.number = hook.parameter.register_hook([this, &hook](const at::Tensor& gradient) {
        if (trail_) trail_->note_gradient(hook.what, gradient);
      });
    }
  }

  void stand_down() {
    trail_.reset();
    for (const Hook& hook : std::exchange(hooks_, {})) hook.parameter.remove_hook(hook.number);
  }

  // Batch norm's running statistics have taken in a NaN before anyone can know of it.
  void before_step() {
    const at::NoGradGuard no_grad;
    buffers_ = trainer_.model().module().buffers();
    std::erase_if(buffers_, [](const at::Tensor& buffer) { return !buffer.defined(); });
    if (!std::ranges::equal(buffers_, kept_buffers_, checkpoint::same_form)) {
      kept_buffers_.clear();
      for (const at::Tensor& buffer : buffers_) kept_buffers_.push_back(at::empty_like(buffer));
    }
    if (!buffers_.empty()) at::_foreach_copy_(kept_buffers_, buffers_);
    trail_.emplace();
  }

  // The loss and the gradients have been reduced, so all ranks take the same way here.
  void judge(const State& state) {
    const double loss = state.metrics.at("train/loss");
    if (std::isfinite(loss) && (may_overflow(state) || gradients_are_finite())) {
      trail_.reset();
      in_a_row = 0;
      return;
    }
    const std::string finding = c10::str(std::isfinite(loss) ? "the gradients are" : "the loss is",
                                         " not finite at step ", state.step, origin());
    trail_.reset();
    const at::NoGradGuard no_grad;
    if (!buffers_.empty()) at::_foreach_copy_(buffers_, kept_buffers_);
    if (++in_a_row > max_skips_) give_up(finding);
    trainer_.skip_update();
    trainer_.record("train/skipped_steps", static_cast<double>(++skipped));
    trainer_.world().log().warn(finding + "; skipping the step");
  }

  std::int64_t in_a_row = 0;
  std::int64_t skipped = 0;

 private:
  struct Hook {
    at::Tensor parameter;
    std::string what;
    unsigned number = 0;
  };

  bool scales_loss() const { return trainer_.options().precision == Precision::Float16; }

  // A scale that has fallen this far is no longer the cause.
  bool may_overflow(const State& state) const {
    return scales_loss() && state.metrics.at("train/loss_scale") > 0x1p-20;
  }

  bool gradients_are_finite() const {
    const at::NoGradGuard no_grad;
    return std::ranges::all_of(
        fused::gradient_lists(fused::parameters_of(trainer_.optimizer())),
        [](const auto& list) { return fused::norms_of(list).isfinite().all().template item<bool>(); });
  }

  // Collective.
  std::string origin() const {
    const World& world = trainer_.world();
    const auto mark = trail_->first_not_finite();
    const at::Tensor places =
        world.communicator().all_gather(checkpoint::number<std::int64_t>(mark ? mark->place : INT64_MAX));
    const auto earliest = places.min().item<std::int64_t>();
    if (earliest == INT64_MAX) return "";
    const auto first = places.argmin().item<int>();
    std::string where = mark ? c10::str(" on ", os::host_name(), ", in ", mark->what) : "";
    world.communicator().broadcast(where, first);
    const std::int64_t others = places.eq(earliest).sum().item<std::int64_t>() - 1;
    return c10::str(
        ": it began with rank ", first, where,
        others == 0 ? "" : c10::str(", as with ", others, others == 1 ? " other rank" : " other ranks"));
  }

  [[noreturn]] void give_up(const std::string& finding) const {
    const std::string message =
        c10::str(finding, max_skips_ == 0 ? "" : c10::str("; ", in_a_row, " steps in a row were bad"),
                 "; the run ends with its weights unspoilt");
    if (trainer_.world().rank() == 0) throw Error(message);
    throw PeerError(message);  // which report_failure() holds back, so that it is said once
  }

  Trainer& trainer_;
  std::int64_t max_skips_;
  std::deque<Hook> hooks_;
  std::optional<parallel::Trail> trail_;  // during a step
  std::vector<at::Tensor> buffers_;
  std::vector<at::Tensor> kept_buffers_;
};

}  // namespace

NonFiniteGuard::NonFiniteGuard(NonFiniteGuardOptions options) : options_(options) {
  if (options.max_skips < 0)
    throw InputError(c10::str("max_skips must be at least 0, not ", options.max_skips));
}

void NonFiniteGuard::attach_to(Trainer& trainer) const {
  if (trainer.parts().contains("non_finite_guard"))
    throw InputError("a trainer takes only one NonFiniteGuard");
  const auto guard = std::make_shared<StepGuard>(trainer, options_.max_skips);
  const auto save = [guard] {
    return StateDict{{"in_a_row", checkpoint::number(guard->in_a_row)},
                     {"skipped", checkpoint::number(guard->skipped)}};
  };
  const auto load = [guard](const StateDict& saved) {
    guard->in_a_row = checkpoint::number_in<std::int64_t>(saved, "in_a_row");
    guard->skipped = checkpoint::number_in<std::int64_t>(saved, "skipped");
  };
  handlers::track_beside(trainer, "non_finite_guard", {save, load});
  handlers::on_fresh_start(trainer, [guard] { guard->in_a_row = guard->skipped = 0; });
  trainer.on(Event::Started, [guard] { guard->watch_gradients(); });
  trainer.on(Event::IterationStarted, [guard] { guard->before_step(); });
  trainer.on(Event::GradientsReady, [guard](const State& state) { guard->judge(state); });
  trainer.on(Event::Completed, [guard] { guard->stand_down(); });
  trainer.on(Event::Failed, [guard] { guard->stand_down(); });
}

}  // namespace muster
