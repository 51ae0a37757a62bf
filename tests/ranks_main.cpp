#include "tests/ranks.h"

namespace muster {
namespace {

World* the_world = nullptr;
std::string the_backend = "auto";

struct EqualShares : testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo&) override { the_world->set_batch_weight(1); }
};

}  // namespace

World& world() { return *the_world; }

const std::string& requested_backend() { return the_backend; }

testing::AssertionResult close(const at::Tensor& actual, const at::Tensor& expected, double tolerance) {
  if (!actual.defined() || !expected.defined()) return testing::AssertionFailure() << "a tensor is undefined";
  if (actual.sizes() != expected.sizes()) {
    return testing::AssertionFailure()
           << c10::str("the shape is ", actual.sizes(), ", not ", expected.sizes());
  }
  if (actual.numel() == 0) return testing::AssertionSuccess();
  const auto error =
      (actual.to(at::kCPU, at::kDouble) - expected.to(at::kCPU, at::kDouble)).abs().max().item<double>();
  const auto scale = expected.to(at::kDouble).abs().max().item<double>();
  if (error <= tolerance * scale) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "on rank " << world().rank() << " off by " << error << " in "
                                     << scale;
}

testing::AssertionResult same_on_all_ranks(const at::Tensor& tensor) {
  const at::Tensor all = world().communicator().all_gather(tensor);
  return close(all, all[0].expand_as(all));
}

}  // namespace muster

// PROGRAM [BACKEND [DEVICE]]
int main(int argc, char** argv) {
  testing::InitGoogleMock(&argc, argv);
  GTEST_FLAG_SET(fail_fast, true);  // after a failure the ranks may be out of step
  if (argc > 1) muster::the_backend = argv[1];
  muster::World world({.seed = 7,
                       .backend = muster::the_backend == "nccl_stand_in" ? "auto" : muster::the_backend,
                       .timeout = std::chrono::seconds(60),
                       .device = argc > 2 ? argv[2] : "cpu",
                       .deterministic = true});
  at::globalContext().setAllowTF32CuDNN(false);  // the tests expect a float's precision
  muster::the_world = &world;
  testing::UnitTest::GetInstance()->listeners().Append(new muster::EqualShares);
  return RUN_ALL_TESTS();
}
