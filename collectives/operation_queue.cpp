#include "collectives/operation_queue.h"

#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <utility>

namespace muster::collectives {

struct OperationQueue::State {
  using Lock = std::unique_lock<std::mutex>;

  bool can_run() const { return !running && !failure && !waiting.empty(); }

  Ticket push(Operation operation) {
    if (!failure) waiting.push_back(std::move(operation));
    return ++issued;
  }

  void run_next(Lock& lock) {
    const Operation operation = std::move(waiting.front());
    waiting.pop_front();
    running = true;
    lock.unlock();
    std::exception_ptr thrown;
    try {
      operation();
    } catch (...) {
      thrown = std::current_exception();
    }
    lock.lock();
    running = false;
    failure = thrown;
    if (!failure) ++succeeded;
    progress.notify_all();
    if (can_run()) work.notify_one();
  }

  void finish(Ticket ticket, Lock& lock) {
    while (succeeded < ticket) {
      if (failure) std::rethrow_exception(failure);
      if (can_run()) {
        run_next(lock);
      } else {
        progress.wait(lock);  // as long as the running operation, which has a deadline
      }
    }
  }

  void serve() {
    Lock lock(mutex);
    while (true) {
      work.wait(lock, [&] { return closed || can_run(); });
      if (closed) return;
      run_next(lock);
    }
  }

  std::mutex mutex;
  std::condition_variable work;      // wakes the worker
  std::condition_variable progress;  // wakes those who wait for a ticket
  std::deque<Operation> waiting;
  Ticket issued = 0;
  Ticket succeeded = 0;
  std::exception_ptr failure;
  bool running = false;
  bool closed = false;
};

OperationQueue::OperationQueue() : state_(std::make_shared<State>()) {}

OperationQueue::~OperationQueue() {
  if (!worker_.joinable()) return;
  State::Lock lock(state_->mutex);
  state_->closed = true;
  const bool busy = state_->running;
  lock.unlock();
  state_->work.notify_one();
  if (busy) {
    worker_.detach();
  } else {
    worker_.join();
  }
}

OperationQueue::Ticket OperationQueue::add(Operation operation) {
  const State::Lock lock(state_->mutex);
  return state_->push(std::move(operation));
}

void OperationQueue::run_in_background() {
  const State::Lock lock(state_->mutex);
  if (!worker_.joinable()) worker_ = std::thread([state = state_] { state->serve(); });
  state_->work.notify_one();
}

void OperationQueue::wait(Ticket ticket) {
  State::Lock lock(state_->mutex);
  state_->finish(ticket, lock);
}

void OperationQueue::run(Operation operation) {
  State::Lock lock(state_->mutex);
  state_->finish(state_->push(std::move(operation)), lock);
}

}  // namespace muster::collectives
