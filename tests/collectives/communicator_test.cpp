#include <thread>

#include "tests/ranks.h"

namespace muster {
namespace {

const Communicator& channel() { return world().communicator(); }

// Around the sizes at which shared memory changes its method, in floats.
constexpr std::int64_t kSizes[] = {0, 1, 7, 63, 1024, 1025, 32768, 32769, 100'003};

// Row r is rank r's input. Every rank makes all rows, so it can compute the answer alone.
at::Tensor inputs_of_all(std::int64_t elements, std::uint64_t seed = 0) {
  return at::randn({channel().size(), elements}, at::detail::createCPUGenerator(seed + elements));
}

at::Tensor own_row(const at::Tensor& all, bool allocated) {
  const at::Tensor own = all[channel().rank()];
  return allocated ? channel().allocate(own.numel(), own.scalar_type()).copy_(own) : own.clone();
}

at::Tensor sum_in_rank_order(const at::Tensor& all) {
  at::Tensor sum = all[0].clone();
  for (int rank = 1; rank < all.size(0); ++rank) sum += all[rank];
  return sum;
}

double sum_tolerance() { return channel().backend() == "gloo" ? 1e-6 : 0; }

TEST(Communicator, UsesTheBackEndAskedFor) {
  EXPECT_EQ(channel().backend(), channel().size() == 1 ? "none" : requested_backend());
  EXPECT_EQ(channel().duplicate().backend(), channel().backend());
}

TEST(Communicator, SumsToTheSameBitsEverywhereAndInSharedMemoryInRankOrder) {
  for (const std::int64_t size : kSizes) {
    for (const bool allocated : {false, true}) {
      const at::Tensor all = inputs_of_all(size);
      const at::Tensor tensor = own_row(all, allocated);
      channel().all_reduce(tensor);
      EXPECT_TRUE(close(tensor, sum_in_rank_order(all), sum_tolerance())) << size;
      EXPECT_TRUE(same_on_all_ranks(tensor)) << size;
    }
  }
}

TEST(Communicator, ReducesEveryTypeWithEveryOperation) {
  for (const auto type :
       {at::kFloat, at::kDouble, at::kHalf, at::kBFloat16, at::kChar, at::kByte, at::kInt, at::kLong}) {
    for (const bool allocated : {false, true}) {
      const at::Tensor all =
          (inputs_of_all(9001) * 4).abs().floor().to(type);  // sums are exact in every type
      const auto reduced = [&](ReduceOp op) {
        at::Tensor tensor = own_row(all, allocated);
        channel().all_reduce(tensor, op);
        return tensor;
      };
      EXPECT_TRUE(close(reduced(ReduceOp::Sum), all.sum(0))) << type;
      EXPECT_TRUE(close(reduced(ReduceOp::Min), all.amin(0))) << type;
      EXPECT_TRUE(close(reduced(ReduceOp::Max), all.amax(0))) << type;
      if (at::isFloatingType(type)) {
        EXPECT_TRUE(close(reduced(ReduceOp::Mean), all.sum(0) / all.size(0))) << type;
      }
    }
  }
}

TEST(Communicator, ReducesAViewAndNothingBesideIt) {
  const at::Tensor all = inputs_of_all(6000);
  for (const bool allocated : {false, true}) {
    for (const int stride : {1, 3}) {
      const at::Tensor tensor = own_row(all, allocated);
      const at::Tensor expected = tensor.clone();
      expected.slice(0, 5, 5000, stride).copy_(sum_in_rank_order(all).slice(0, 5, 5000, stride));
      channel().all_reduce(tensor.slice(0, 5, 5000, stride));
      EXPECT_TRUE(close(tensor, expected, sum_tolerance()));
    }
  }
}

TEST(Communicator, BroadcastsFromEveryRootAndGathers) {
  for (const std::int64_t size : kSizes) {
    const at::Tensor all = inputs_of_all(size);
    EXPECT_TRUE(close(channel().all_gather(all[channel().rank()]), all));
    for (int root = 0; root < channel().size(); ++root) {
      const at::Tensor tensor = own_row(all, false);
      channel().broadcast(tensor, root);
      EXPECT_TRUE(close(tensor, all[root]));
    }
  }
}

TEST(Communicator, CarriesBytesOfAnyLength) {
  const auto bytes_of = [](int rank) {
    return std::string(std::size_t{100'000} * rank, '\0') + std::string(rank, 'x');
  };
  const std::vector<std::string> all = channel().all_gather(bytes_of(channel().rank()));
  for (int rank = 0; rank < channel().size(); ++rank) {
    std::string bytes = bytes_of(channel().rank());
    channel().broadcast(bytes, rank);
    EXPECT_TRUE(bytes == bytes_of(rank));
    EXPECT_TRUE(all[rank] == bytes_of(rank));
  }
}

// Each rank gives way at other moments, so that fast ranks run into slow ones.
TEST(Communicator, KeepsALongSeededMixOfCallsApart) {
  const Communicator background = channel().duplicate();
  Random shared{1};
  Random own{2, static_cast<std::uint64_t>(channel().rank())};
  for (int round = 0; round < 300; ++round) {
    const at::Tensor all =
        inputs_of_all(static_cast<std::int64_t>(shared() % (1U << (shared() % 17))), round);
    const at::Tensor first = own_row(all, false);
    const at::Tensor second = own_row(all, false);
    const at::Tensor copy = own_row(all, false);
    const Work earlier = background.all_reduce_async(first);
    const Work later = background.all_reduce_async(second, ReduceOp::Max);
    if (own.uniform() < 0.3) std::this_thread::yield();
    const int root = static_cast<int>(shared() % channel().size());
    channel().broadcast(copy, root);
    later.wait();
    earlier.wait();
    ASSERT_TRUE(close(first, sum_in_rank_order(all), 100 * sum_tolerance())) << round;
    ASSERT_TRUE(close(second, all.amax(0))) << round;
    ASSERT_TRUE(close(copy, all[root])) << round;
  }
}

TEST(Communicator, RefusesWhatItCannotDoAndStaysUsable) {
  EXPECT_THAT([] { channel().all_reduce(at::Tensor()); }, throws<Error>("needs a dense tensor"));
  EXPECT_THAT([] { channel().all_reduce(at::ones(1, at::kBool)); }, throws<Error>("type Bool"));
  EXPECT_THAT([] { channel().all_reduce(at::ones(1, at::kLong), ReduceOp::Mean); },
              throws<Error>("the mean"));
  EXPECT_THAT([] { channel().broadcast(at::ones(1), 99); }, throws<Error>("from rank 99"));
  EXPECT_NO_THROW(channel().barrier());
}

}  // namespace
}  // namespace muster
