#include <muster/state_dict.h>
#include <torch/nn/module.h>

#include "runtime/checkpoint/entries.h"

namespace muster {

StateDict state_dict(const torch::nn::Module& module) {
  StateDict state;
  for (const auto& tensors : {module.named_parameters(), module.named_buffers()}) {
    for (const auto& item : tensors) {
      if (item.value().defined()) state[item.key()] = item.value().detach();
    }
  }
  return state;
}

void load_state_dict(torch::nn::Module& module, const StateDict& state) {
  const StateDict own = state_dict(module);
  for (const auto& [name, tensor] : own) checkpoint::tensor_in(state, name, tensor);
  for (const auto& [name, tensor] : state) {
    if (!own.contains(name)) throw InputError("'" + name + "' was saved but is not in the model");
  }
  for (const auto& [name, tensor] : own) tensor.copy_(state.at(name).detach());
}

Stateful stateful(torch::nn::Module& module) {
  return {.save = [&module] { return state_dict(module); },
          .load = [&module](const StateDict& state) { load_state_dict(module, state); }};
}

}  // namespace muster
