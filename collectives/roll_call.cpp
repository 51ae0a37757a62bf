#include "collectives/roll_call.h"

#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <thread>
#include <utility>
#include <vector>

#include "collectives/absence.h"
#include "collectives/without_sigpipe.h"

namespace muster::collectives {
namespace {

// An operation that is seen at two ticks is written down.
constexpr std::chrono::milliseconds kRollTick(250);
// Enough for the ranks that are there to be written down, also on a busy host.
constexpr std::chrono::milliseconds kTimeToAnswer(2000);
// The store has no deadline of its own for a server that is frozen.
constexpr std::chrono::seconds kStorePatience(5);

}  // namespace

// Does all the talking to the store. A frozen server holds its thread for good, so that is never joined then.
struct RollCall::Clerk {
  explicit Clerk(const Rendezvous& place) : rendezvous(place.within("roll call")) {}

  void write_down(std::uint64_t number) const {
    rendezvous.store()->set(keys[rendezvous.rank()], std::to_string(number));
  }

  std::vector<int> read_absent() const {
    std::vector<int> absent;
    const std::vector<std::vector<std::uint8_t>> numbers = rendezvous.store()->multiGet(keys);
    for (int rank = 0; rank < rendezvous.size(); ++rank) {
      const std::uint64_t reached = std::stoull(std::string(numbers[rank].begin(), numbers[rank].end()));
      if (reached < operation && rank != rendezvous.rank()) absent.push_back(rendezvous.members()[rank]);
    }
    return absent;
  }

  void serve() {
    std::uint64_t seen = 0;
    std::uint64_t written = 0;
    std::unique_lock lock(mutex);
    try {
      while (!wake.wait_for(lock, kRollTick, [&] { return asked || closed; })) {
        const std::uint64_t before = std::exchange(seen, operation);
        if (seen != before || seen <= written) continue;
        lock.unlock();
        write_down(written = seen);
        lock.lock();
      }
      const bool wanted = asked;
      lock.unlock();
      answer.set_value(wanted ? read_absent() : std::vector<int>());
    } catch (const std::exception&) {
      answer.set_value({0});  // it serves the store
    }
  }

  void tell(bool& flag) {
    const std::scoped_lock lock(mutex);
    flag = true;
    wake.notify_one();
  }

  Rendezvous rendezvous;
  std::vector<std::string> keys = rendezvous.keys_by_rank("reached");
  std::atomic<std::uint64_t> operation = 0;
  std::mutex mutex;
  std::condition_variable wake;
  bool asked = false;
  bool closed = false;
  std::promise<std::vector<int>> answer;
  std::shared_future<std::vector<int>> absent = answer.get_future().share();
  std::thread thread;
};

RollCall::RollCall(const Rendezvous& rendezvous) : clerk_(std::make_shared<Clerk>(rendezvous)) {
  clerk_->write_down(0);
  clerk_->thread = without_sigpipe([&] { return std::thread([clerk = clerk_] { clerk->serve(); }); });
}

RollCall::~RollCall() {
  clerk_->tell(clerk_->closed);
  if (clerk_->absent.wait_for(kRollTick) == std::future_status::ready) {
    clerk_->thread.join();
  } else {
    clerk_->thread.detach();
  }
}

void RollCall::now_in(std::uint64_t operation) { clerk_->operation = operation; }

std::string RollCall::explain(std::chrono::steady_clock::time_point start, std::string_view cause) const {
  const Rendezvous& rendezvous = clerk_->rendezvous;
  std::this_thread::sleep_for(kTimeToAnswer);
  clerk_->tell(clerk_->asked);
  const bool answered = clerk_->absent.wait_for(kStorePatience) == std::future_status::ready;
  const std::vector<int> absent = answered ? clerk_->absent.get() : std::vector{0};
  const bool timed_out = std::chrono::steady_clock::now() - start >= rendezvous.timeout();
  // The others ask a little later, and the store ends with rank 0.
  if (rendezvous.members()[rendezvous.rank()] == 0) std::this_thread::sleep_for(kTimeToAnswer);

  if (absent.empty()) return "all ranks arrived, but then " + std::string(cause.substr(0, cause.find('\n')));
  if (timed_out) return did_not_arrive(absent, rendezvous.timeout());
  return name_ranks(absent) + " died or left, or had not arrived when another rank did";
}

namespace {

class WithRollCall final : public Backend {
 public:
  WithRollCall(std::unique_ptr<Backend> inner, const Rendezvous& rendezvous)
      : inner_(std::move(inner)), roll_call_(rendezvous) {}

  std::string_view name() const override { return inner_->name(); }

  void run(const Call& call, const at::Tensor& input, const at::Tensor& output) override {
    attend(call, [&] { inner_->run(call, input, output); });
  }

  at::Tensor allocate(std::int64_t elements, at::ScalarType type) override {
    at::Tensor tensor;
    attend({.kind = Call::Kind::Allocate}, [&] { tensor = inner_->allocate(elements, type); });
    return tensor;
  }

 private:
  template <typename Action>
  void attend(const Call& call, const Action& action) {
    const auto start = std::chrono::steady_clock::now();
    roll_call_.now_in(++operations_);
    try {
      action();
    } catch (const PeerError& error) {
      throw PeerError(std::string(call.name()) + " failed: " + roll_call_.explain(start, error.what()));
    }
    roll_call_.now_in(0);
  }

  std::unique_ptr<Backend> inner_;
  RollCall roll_call_;
  std::uint64_t operations_ = 0;
};

}  // namespace

std::unique_ptr<Backend> with_roll_call(std::unique_ptr<Backend> backend, const Rendezvous& rendezvous) {
  return std::make_unique<WithRollCall>(std::move(backend), rendezvous);
}

}  // namespace muster::collectives
