#pragma once

#include <sys/types.h>

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <stop_token>
#include <thread>
#include <vector>

#include <muster/data_loader.h>

namespace muster::data {

/// Loads the batches from `first` up to `end` on threads, two for each thread ahead, and hands them out in
/// order.
class Prefetcher {
 public:
  Prefetcher(std::function<Batch(std::int64_t)> load, std::int64_t first, std::int64_t end, int threads);

  /// The next batch, or what loading it threw.
  Batch next();

 private:
  void order_one();
  void serve(const std::stop_token& stop);
  std::atomic<pid_t>& thread_of(std::int64_t batch) { return takers_[batch % takers_.size()]; }

  std::function<Batch(std::int64_t)> load_;
  std::int64_t next_to_order_;
  std::int64_t end_;
  std::deque<std::future<Batch>> ordered_;
  std::vector<std::atomic<pid_t>> takers_;  // of the batches under way, for backtraces
  std::mutex mutex_;
  std::condition_variable_any task_added_;
  std::deque<std::packaged_task<Batch()>> tasks_;
  std::vector<std::jthread> threads_;  // last, so that they end first
};

}  // namespace muster::data
