// Makes a World, reduces over it, and prints what it found as a line of NAME=VALUE words.
// world_report [BACKEND [TIMEOUT_SECONDS]]
#include <cstdlib>
#include <iostream>

#include <muster/muster.h>
#include <torch/torch.h>

#include "os/host.h"

int main(int argc, char** argv) try {
  muster::World world({.backend = argc > 1 ? argv[1] : "auto",
                       .timeout = std::chrono::seconds(argc > 2 ? std::stoi(argv[2]) : 60)});
  const at::Tensor sum = at::scalar_tensor(world.rank() + 1, at::kLong);
  world.communicator().all_reduce(sum);
  std::cout << c10::str("rank=", world.rank(), " size=", world.size(), " host=", muster::os::host_name(),
                        " local_rank=", world.local_rank(), " local_size=", world.local_size(),
                        " sum=", sum.item<int>(), " backend=", world.communicator().backend(),
                        " restarts=", world.restart_count(), " threads=", at::get_num_threads(), "\n");
} catch (const std::exception& error) {
  // At once, unlike report_failure().
  std::cerr << c10::str(error.what(), "\n");
  return dynamic_cast<const muster::InputError*>(&error) ? muster::kExitBadInput : 1;
}
