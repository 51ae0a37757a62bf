// A program that calls MPI itself, beside its World: mpi_program SCENARIO BACKEND
#include <mpi.h>

#include <cmath>
#include <future>
#include <iostream>
#include <vector>

#include <muster/muster.h>
#include <torch/torch.h>

namespace {

void require(bool holds, const char* what) {
  if (!holds) throw std::runtime_error(what);
}

void count_ranks_with_mpi(const muster::World& world) {
  int count = 1;
  MPI_Allreduce(MPI_IN_PLACE, &count, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  require(count == world.size(), "MPI has another world");
}

void count_ranks_on_threads(const muster::World& world) {
  const auto count = [](const muster::Communicator& channel) {
    for (int round = 0; round < 20; ++round) {
      const at::Tensor ones = at::ones({1 << round % 18}, at::kBFloat16);
      channel.all_reduce(ones);
      require(ones.eq(channel.size()).all().item<bool>(), "a sum is wrong");
    }
  };
  const std::vector channels = {world.communicator().duplicate(), world.communicator().duplicate()};
  auto first = std::async(std::launch::async, count, channels[0]);
  auto second = std::async(std::launch::async, count, channels[1]);
  count(world.communicator());
  first.get();
  second.get();
}

// Several pieces and a part of one, in every operation.
void move_large_tensors(const muster::Communicator& channel) {
  const int ranks = channel.size();
  const at::Tensor all = at::arange(ranks * 1'200'001, at::kInt).view({ranks, -1});
  const at::Tensor own = all[channel.rank()].clone();
  require(channel.all_gather(own).equal(all), "all_gather is wrong");
  require(channel.reduce_scatter(all).equal(own * ranks), "reduce_scatter is wrong");
  channel.all_reduce(own);
  require(own.equal(all.sum(0, false, at::kInt)), "all_reduce is wrong");
  channel.broadcast(own.copy_(all[channel.rank()]), ranks - 1);
  require(own.equal(all[-1]), "broadcast is wrong");
}

// Where MPI's own operators differ from Muster's.
void reduce_odd_values(const muster::Communicator& channel) {
  for (const auto type : {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16}) {
    for (const auto op : {muster::ReduceOp::Min, muster::ReduceOp::Max}) {
      const at::Tensor values = at::full({channel.size() + 1}, channel.rank() % 2 == 0 ? 0.0 : -0.0, type);
      values[channel.rank()] = NAN;
      channel.all_reduce(values, op);
      require(values.slice(0, 0, -1).isnan().all().item<bool>(), "NaN has lost");
      const at::Tensor signs = channel.all_gather(values[-1].signbit());
      require(signs.eq(signs[0]).all().item<bool>(), "the ranks have different zeros");
    }
  }
  const at::Tensor bytes = at::full({1000}, 200, at::kByte);
  channel.all_reduce(bytes);
  require(bytes.eq(200 * channel.size() % 256).all().item<bool>(), "a sum of bytes does not wrap");
}

}  // namespace

int main(int argc, char** argv) {
  const std::string scenario = argv[1];
  if (scenario == "mpi-first") MPI_Init(&argc, &argv);
  const muster::World world({.backend = argv[2], .timeout = std::chrono::seconds(60)});
  if (scenario == "world-first") MPI_Init(&argc, &argv);
  count_ranks_with_mpi(world);
  count_ranks_on_threads(world);
  if (scenario == "mpi-left-to-muster") {
    move_large_tensors(world.communicator());
    reduce_odd_values(world.communicator());
  } else {
    MPI_Finalize();
  }
  std::cout << "done\n";
}
