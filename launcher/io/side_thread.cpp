#include "launcher/io/side_thread.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

namespace muster::launcher {

struct SideThread::Queue {
  std::mutex mutex;
  std::condition_variable changed;
  std::deque<Task> tasks;
  /// Null once abandoned.
  EventLoop* loop = nullptr;

  void serve() {
    std::unique_lock lock(mutex);
    while (true) {
      changed.wait(lock, [this] { return !loop || !tasks.empty(); });
      if (!loop) return;
      const Task task = std::move(tasks.front());
      tasks.pop_front();
      lock.unlock();
      Callback next = task();
      lock.lock();
      if (loop) loop->post(std::move(next));
    }
  }
};

SideThread::SideThread(EventLoop& loop) : queue_(std::make_shared<Queue>()) {
  queue_->loop = &loop;
  try {
    std::thread([queue = queue_] { queue->serve(); }).detach();
  } catch (const std::system_error& error) {
    throw std::system_error(error.code(), "cannot start a thread");
  }
}

SideThread::~SideThread() {
  const std::scoped_lock lock(queue_->mutex);
  queue_->loop = nullptr;
  queue_->changed.notify_one();
}

void SideThread::submit(Task task) {
  const std::scoped_lock lock(queue_->mutex);
  queue_->tasks.push_back(std::move(task));
  queue_->changed.notify_one();
}

}  // namespace muster::launcher
