#include <muster/script_module.h>

#include "runtime/torch_internals.h"

namespace muster {

// The clone shares the tensors, but not the plans that the original may have optimised already.
ScriptModule::ScriptModule(const torch::jit::Module& script)
    : ScriptModule(script.clone(/*inplace=*/true), Part()) {}

ScriptModule::ScriptModule(torch::jit::Module script, Part) : script_(std::move(script)) {
  torch_internals::run_unoptimised(script_);
  torch::nn::Module::train(script_.is_training());
  for (const auto& [name, tensor] : script_.named_parameters(/*recurse=*/false)) {
    register_parameter(name, tensor, tensor.requires_grad());
  }
  for (const auto& [name, tensor] : script_.named_buffers(/*recurse=*/false)) register_buffer(name, tensor);
  for (const auto& [name, child] : script_.named_children()) {
    register_module(name, std::shared_ptr<ScriptModule>(new ScriptModule(child, Part())));
  }
}

void ScriptModule::train(bool on) {
  torch::nn::Module::train(on);
  if (script_.hasattr("training")) script_.setattr("training", on);
}

}  // namespace muster
