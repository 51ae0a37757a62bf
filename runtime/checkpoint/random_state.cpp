#include "runtime/checkpoint/random_state.h"

#include <mutex>

#include <ATen/Context.h>

#include "runtime/checkpoint/entries.h"

namespace muster::checkpoint {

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
      generator.set_state(tensor_in(state, name, generator.get_state()));
    }
  };
  return {.save = save, .load = load, .per_rank = true};
}

}  // namespace muster::checkpoint
