#include "runtime/link/loop_signs.h"

#include <atomic>
#include <map>
#include <mutex>
#include <utility>

namespace muster::link {
namespace {

using cluster::InPhase;
using cluster::Phase;

std::atomic<int> running_engines = 0;
std::atomic<bool> a_loop_leads = false;

std::int64_t shown_step() { return cluster::own_vitals().step; }

// A program may keep an iterator that it uses only now and then, as for a batch of validation. So the phase
// of a loop lapses when a step begins that is not its own.
class LoopPhases {
 public:
  static LoopPhases& of_process() {
    static LoopPhases& phases = *new LoopPhases;  // a static iterator may outlive any static of ours
    return phases;
  }

  void show(const LoopSigns* loop, Phase phase) {
    const std::scoped_lock lock(mutex_);
    phases_.try_emplace(loop, phase).first->second.change_to(phase);
  }

  void end(const LoopSigns* loop) {
    const std::scoped_lock lock(mutex_);
    phases_.erase(loop);
  }

  void end_all_but(const LoopSigns* loop) {
    const std::scoped_lock lock(mutex_);
    std::erase_if(phases_, [loop](const auto& entry) { return entry.first != loop; });
  }

 private:
  std::mutex mutex_;
  std::map<const LoopSigns*, InPhase> phases_;
};

// The steps of a program that has shown no loop. Backward may run on a thread of its own.
class ModelSigns {
 public:
  static ModelSigns& of_process() {
    static ModelSigns& signs = *new ModelSigns;  // a static model may outlive any static of ours
    return signs;
  }

  void forward(bool learning) {
    const std::scoped_lock lock(mutex_);
    if (!learning || !counts_steps_) return phase_.reset();
    begin_step();
    phase_->change_to(Phase::Training);
    LoopPhases::of_process().end_all_but(nullptr);
  }

  // The time up to the next forward goes to the loader, as a rule, and so belongs to a step.
  void backward(bool reduced) {
    const std::scoped_lock lock(mutex_);
    if (!counts_steps_) return;
    begin_step();
    in_step_ = !reduced;
    if (reduced) cluster::end_step();
    phase_->change_to(Phase::Busy, InPhase::Timing::Always);
  }

  void make_way() {
    const std::scoped_lock lock(mutex_);
    counts_steps_ = false;
    phase_.reset();
  }

 private:
  void begin_step() {
    if (!phase_) phase_.emplace(Phase::Training);
    if (!std::exchange(in_step_, true)) cluster::show_step(shown_step() + 1);
  }

  std::mutex mutex_;
  std::optional<InPhase> phase_;
  bool counts_steps_ = true;
  bool in_step_ = false;
};

}  // namespace

LoopSigns::~LoopSigns() {
  LoopPhases::of_process().end(this);
  if (leads_) a_loop_leads = false;
}

void LoopSigns::fetching(bool learning, std::optional<std::int64_t> number) {
  end_step();
  cluster::progress();
  learning_ = learning;
  LoopPhases::of_process().show(this, learning ? Phase::Loading : Phase::Validating);
  if (learning && !leads_ && running_engines == 0 && !a_loop_leads.exchange(true)) {
    leads_ = true;
    ModelSigns::of_process().make_way();
  }
  if (!learning || !leads_) return;
  cluster::show_step(number.value_or(shown_step() + 1));
  LoopPhases::of_process().end_all_but(this);
}

void LoopSigns::fetched() {
  cluster::progress();
  if (!learning_) return;
  in_step_ = leads_;
  leads_ ? LoopPhases::of_process().show(this, Phase::Training) : LoopPhases::of_process().end(this);
}

void LoopSigns::ran_out() {
  if (learning_ && leads_ && !in_step_) cluster::show_step(shown_step() - 1);  // the batch never came
  end_step();
}

void LoopSigns::end_step() {
  if (std::exchange(in_step_, false)) cluster::end_step();
}

RunSigns::RunSigns(bool learning)
    : leads_(running_engines++ == 0 && learning), phase_(leads_ ? Phase::Busy : Phase::Validating) {
  if (leads_) ModelSigns::of_process().make_way();
}

RunSigns::~RunSigns() { --running_engines; }

void RunSigns::stand_at(std::int64_t step) const {
  if (leads_) cluster::show_step(step);
}

void RunSigns::fetching(std::int64_t steps_done) {
  cluster::progress();
  if (!leads_) return;
  if (!in_step_) cluster::show_step(steps_done + 1);
  phase_.change_to(Phase::Loading);
  LoopPhases::of_process().end_all_but(nullptr);
}

void RunSigns::fetched() {
  cluster::progress();
  if (leads_) phase_.change_to(Phase::Training);
}

void RunSigns::end_step() {
  if (!std::exchange(in_step_, false) || !leads_) return;
  phase_.change_to(Phase::Training);  // the data may have ended within the step
  cluster::end_step();
}

void note_forward(bool learning) {
  cluster::progress();
  ModelSigns::of_process().forward(learning);
}

void note_backward(bool reduced) {
  cluster::progress();
  ModelSigns::of_process().backward(reduced);
}

}  // namespace muster::link
