// One rank of a scenario of test_failures.py: collective_scenario NAME BACKEND TIMEOUT_SECONDS
#include <sys/resource.h>

#include <csignal>
#include <iostream>

#include <muster/muster.h>
#include <torch/torch.h>

namespace {

void print_sum(const muster::Communicator& channel, const at::Tensor& tensor) {
  channel.all_reduce(tensor.fill_(channel.rank() + 1));
  std::cout << channel.backend() << " " << tensor.min().item<float>() << " " << tensor.max().item<float>()
            << "\n";
}

// Says that it is about to wait, and then how often it gave up its core while it did.
void wait_for_the_test(const muster::Communicator& channel) {
  std::cout << "waiting\n" << std::flush;
  if (channel.rank() == 0) std::cin.get();
  rusage before{};
  rusage after{};
  ::getrusage(RUSAGE_THREAD, &before);
  channel.barrier();
  ::getrusage(RUSAGE_THREAD, &after);
  std::cout << after.ru_nvcsw - before.ru_nvcsw << "\n";
}

void play(const std::string& name, const muster::Communicator& channel) {
  const bool last = channel.rank() == channel.size() - 1;
  const at::Tensor bucket = channel.allocate(1 << 20, at::kFloat);
  if (name == "wait") return wait_for_the_test(channel);
  if (name == "die" && last) std::raise(SIGKILL);
  if (name == "freeze" && last) std::raise(SIGSTOP);
  if (name == "leave" && last) return;
  if (name == "disagree") channel.all_reduce(at::ones(last ? 3 : 4));
  if (name == "unwind") {
    const muster::Communicator second = channel.duplicate();
    if (last) {
      const muster::Work never_answered = second.all_reduce_async(at::ones(4));
      std::cout << "waiting\n" << std::flush;
      std::cin.get();
      throw std::runtime_error("a fault of the program's own");
    }
    channel.barrier();
  }
  print_sum(channel, bucket);
}

}  // namespace

int main(int, char** argv) try {
  muster::World world({.backend = argv[2], .timeout = std::chrono::seconds(std::stoi(argv[3]))});
  play(argv[1], world.communicator());
} catch (const std::exception& error) {
  std::cerr << (dynamic_cast<const muster::PeerError*>(&error) ? "peer: " : "own: ") << error.what() << "\n";
  return 1;
}
