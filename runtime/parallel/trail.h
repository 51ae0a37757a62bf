#pragma once

#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <ATen/ATen.h>

namespace muster::parallel {

/// What this rank has computed by itself in a step, in order. Sync-BN and the reduction of gradients carry a
/// NaN to every rank, but it shows first in the trail of the rank where it began. Nothing is read from the
/// device until someone asks.
class Trail {
 public:
  struct Mark {
    std::int64_t place;
    std::string_view what;
  };

  /// Takes this thread's notes while it lives.
  Trail() : outer_(std::exchange(current(), this)) {}
  Trail(const Trail&) = delete;
  Trail& operator=(const Trail&) = delete;
  ~Trail() { current() = outer_; }

  static void note_statistics(const at::Tensor& own) {
    if (current()) current()->notes_.emplace_back("the input of a batch norm", own);
  }

  /// A stand-in's loss does not count, and nor do the gradients that follow.
  static void note_loss(const at::Tensor& loss, bool counts) {
    if (!current()) return;
    current()->counts_ = counts;
    current()->notes_.emplace_back("the loss", counts ? loss.detach() : at::Tensor());
  }

  /// From any thread of a backward pass. `what` must outlive the trail.
  void note_gradient(std::string_view what, const at::Tensor& gradient) {
    if (!gradient.defined()) return;
    notes_.emplace_back(
        what, counts_ ? gradient.sum(at::promote_types(gradient.scalar_type(), at::kFloat)) : at::Tensor());
  }

  std::optional<Mark> first_not_finite() const {
    for (std::int64_t place = 0; place < std::ssize(notes_); ++place) {
      const auto& [what, values] = notes_[place];
      if (values.defined() && !values.isfinite().all().item<bool>()) return Mark{place, what};
    }
    return std::nullopt;
  }

 private:
  static Trail*& current() {
    thread_local Trail* trail = nullptr;
    return trail;
  }

  Trail* outer_;
  bool counts_ = true;
  std::vector<std::pair<std::string_view, at::Tensor>> notes_;
};

}  // namespace muster::parallel
