#include <muster/script_module.h>

namespace muster {

ScriptModule::ScriptModule(const torch::jit::Module& script) : script_(script) {
  torch::nn::Module::train(script_.is_training());
  for (const auto& [name, tensor] : script_.named_parameters(/*recurse=*/false)) {
    register_parameter(name, tensor, tensor.requires_grad());
  }
  for (const auto& [name, tensor] : script_.named_buffers(/*recurse=*/false)) register_buffer(name, tensor);
  for (const auto& [name, child] : script_.named_children()) {
    register_module(name, std::make_shared<ScriptModule>(child));
  }
}

void ScriptModule::train(bool on) {
  torch::nn::Module::train(on);
  if (script_.hasattr("training")) script_.setattr("training", on);
}

}  // namespace muster
