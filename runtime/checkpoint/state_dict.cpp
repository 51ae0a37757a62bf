#include <string>
#include <vector>

#include <muster/state_dict.h>
#include <torch/nn/module.h>

#include "runtime/checkpoint/entries.h"

namespace muster {
namespace {

std::string names_only_in(const StateDict& some, const StateDict& other) {
  std::string names;
  for (const auto& [name, tensor] : some) {
    if (!other.contains(name)) names += c10::str(names.empty() ? "'" : ", '", name, "'");
  }
  return names;
}

// Empty if `saved` fits.
std::string differences(const StateDict& own, const StateDict& saved) {
  std::vector<std::string> problems;
  for (const auto& [name, tensor] : own) {
    const auto found = saved.find(name);
    if (found == saved.end() || checkpoint::same_form(found->second, tensor)) continue;
    problems.push_back(c10::str("'", name, "' was saved as ", checkpoint::describe(found->second),
                                " but is now ", checkpoint::describe(tensor)));
  }
  if (const std::string names = names_only_in(own, saved); !names.empty()) {
    problems.push_back("in the model but not saved: " + names);
  }
  if (const std::string names = names_only_in(saved, own); !names.empty()) {
    problems.push_back("saved but not in the model: " + names);
  }
  return c10::Join("; ", problems);
}

}  // namespace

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
  if (const std::string problems = differences(own, state); !problems.empty()) throw InputError(problems);
  for (const auto& [name, tensor] : own) tensor.copy_(state.at(name).detach());
}

Stateful stateful(torch::nn::Module& module) {
  return {.save = [&module] { return state_dict(module); },
          .load = [&module](const StateDict& state) { load_state_dict(module, state); }};
}

}  // namespace muster
