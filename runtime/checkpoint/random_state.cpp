#include "runtime/checkpoint/random_state.h"

#include <cstring>
#include <mutex>

#include <ATen/Context.h>
#include <ATen/core/MT19937RNGEngine.h>

#include "runtime/checkpoint/entries.h"

namespace muster::checkpoint {
namespace {

// LibTorch checks the two counters of its Mersenne Twister one by one, so it could be led past its words.
void check_twister(const at::Tensor& state) {
  struct Head {
    std::uint64_t seed;
    std::int32_t left;
    std::int32_t seeded;
    std::uint64_t next;
  } head{};
  std::memcpy(&head, state.const_data_ptr(), sizeof head);
  if (head.next + head.left > at::MERSENNE_STATE_N + 1) throw InputError("'cpu' is no state of a generator");
}

}  // namespace

Stateful random_state(c10::Device device) {
  std::map<std::string, at::Generator> generators;
  for (const c10::Device place : {c10::Device(c10::kCPU), device}) {
    generators.emplace(c10::DeviceTypeName(place.type(), /*lower_case=*/true),
                       at::globalContext().defaultGenerator(place));
  }
  const auto save = [generators] {
    StateDict state;
    for (auto [name, generator] : generators) {
      const std::scoped_lock lock(generator.mutex());
      state[name] = generator.get_state();
    }
    return state;
  };
  const auto load = [generators](const StateDict& state) {
    for (auto [name, generator] : generators) {
      if (!state.contains(name)) continue;
      const std::scoped_lock lock(generator.mutex());
      const at::Tensor saved = tensor_in(state, name, generator.get_state());
      if (generator.device().is_cpu()) check_twister(saved);
      generator.set_state(saved);
    }
  };
  return {.save = save, .load = load, .per_rank = true};
}

void without_drawing(c10::Device device, const std::function<void()>& action) {
  const Stateful generators = random_state(device);
  const StateDict before = generators.save();
  action();
  generators.load(before);
}

}  // namespace muster::checkpoint
