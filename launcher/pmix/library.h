#pragma once

#include <dlfcn.h>
#include <pmix.h>
#include <pmix_server.h>

#include <string>

#include <muster/error.h>

namespace muster::launcher::pmix {

/// libpmix, opened at run time: a host without it still runs all but MPI programs. It is never closed. The
/// messages of its errors go on from "the PMIx server on HOST".
class Library {
  static void* open() {
    void* handle = ::dlopen("libpmix.so.2", RTLD_NOW | RTLD_GLOBAL);
    if (!handle) throw Error(std::string("cannot start: MPI programs need libpmix: ") + ::dlerror());
    return handle;
  }

  template <class Function>
  Function* find(const char* name) const {
    void* symbol = ::dlsym(handle_, name);
    if (!symbol)
      throw Error(std::string("cannot start: MPI programs need libpmix 4.2 or later: ") + ::dlerror());
    return reinterpret_cast<Function*>(symbol);
  }

  void* handle_ = open();

 public:
#define MUSTER_PMIX_FUNCTION(name) \
  decltype(::PMIx_##name)* const name = find<decltype(::PMIx_##name)>("PMIx_" #name)
  MUSTER_PMIX_FUNCTION(Error_string);
  MUSTER_PMIX_FUNCTION(Info_load);
  MUSTER_PMIX_FUNCTION(generate_ppn);
  MUSTER_PMIX_FUNCTION(generate_regex);
  MUSTER_PMIX_FUNCTION(server_finalize);
  MUSTER_PMIX_FUNCTION(server_init);
  MUSTER_PMIX_FUNCTION(server_register_client);
  MUSTER_PMIX_FUNCTION(server_register_nspace);
  MUSTER_PMIX_FUNCTION(server_setup_fork);
#undef MUSTER_PMIX_FUNCTION

  void check(pmix_status_t status, const std::string& action) const {
    if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED) {
      throw Error("cannot " + action + ": " + Error_string(status));
    }
  }
};

}  // namespace muster::launcher::pmix
