#pragma once

#include <string>

namespace muster::collectives {

/// The address of `symbol` in libmuster_NAME.so, which is loaded for good. A back end whose library is large,
/// or may be missing, lives in such a module, so that other programs never load it. The module is looked for
/// as a linked library would be. Throws InputError if it cannot be loaded.
const void* find_in_module(const std::string& name, const char* symbol);

}  // namespace muster::collectives
