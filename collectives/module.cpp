#include "collectives/module.h"

#include <dlfcn.h>

#include <muster/error.h>

namespace muster::collectives {

const void* find_in_module(const std::string& name, const char* symbol) {
  void* module = ::dlopen(("libmuster_" + name + ".so").c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (const void* address = module ? ::dlsym(module, symbol) : nullptr) return address;
  throw InputError("the back end '" + name + "' was not built, or cannot be loaded here: " + ::dlerror());
}

}  // namespace muster::collectives
