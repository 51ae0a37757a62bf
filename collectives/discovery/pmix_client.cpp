#include "collectives/discovery/pmix_client.h"

#include <dlfcn.h>
#include <pmix.h>

#include <cstdlib>
#include <future>
#include <memory>
#include <string_view>

#include "os/at_exit.h"
#include "os/detached.h"

namespace muster::collectives::discovery::pmix {
namespace {

// A process holds one library of this name, so it had better be the one that MPI will want: one that is
// loaded already, or else that of mpirun 5, which says where it lies.
void* open_libpmix() {
  const std::string name = "libpmix.so.2";
  void* library = ::dlopen(name.c_str(), RTLD_NOW | RTLD_NOLOAD);
  const char* folder = std::getenv("OMPI_LIBDIR_LOC");
  if (!library && folder) library = ::dlopen((folder + ("/" + name)).c_str(), RTLD_NOW);
  if (!library) library = ::dlopen(name.c_str(), RTLD_NOW);
  if (!library) throw Unavailable(::dlerror());
  return library;
}

/// libpmix counts its users, and cannot start again once the last has left. So this one stays to the end.
class Client {
 public:
  static const Client& instance() {
    static const Client client;
    return client;
  }

  void publish(const std::string& key, std::string value) const {
    pmix_info_t notice{};
    key.copy(notice.key, PMIX_MAX_KEYLEN);
    notice.value.type = PMIX_STRING;
    notice.value.data.string = value.data();
    const pmix_status_t status = find<decltype(PMIx_Publish)>("PMIx_Publish")(&notice, 1);
    if (status != PMIX_ERR_DUPLICATE_KEY) check(status, "PMIx_Publish");
  }

  std::string look_up(const std::string& key) const {
    pmix_pdata_t notice{};
    key.copy(notice.key, PMIX_MAX_KEYLEN);
    pmix_info_t wait{};
    std::string_view(PMIX_WAIT).copy(wait.key, PMIX_MAX_KEYLEN);
    wait.value.type = PMIX_BOOL;
    wait.value.data.flag = true;
    check(find<decltype(PMIx_Lookup)>("PMIx_Lookup")(&notice, 1, &wait, 1), "PMIx_Lookup");
    if (notice.value.type != PMIX_STRING) throw Unavailable("PMIx_Lookup gave no text");
    const std::unique_ptr<char, decltype(&std::free)> value(notice.value.data.string, &std::free);
    return value.get();
  }

 private:
  Client() {
    pmix_proc_t self{};
    check(find<decltype(PMIx_Init)>("PMIx_Init")(&self, nullptr, 0), "PMIx_Init");
    os::at_exit([finalize = find<decltype(PMIx_Finalize)>("PMIx_Finalize")](int status) {
      if (status == 0) finalize(nullptr, 0);  // or mpirun fails the job
    });
  }

  template <typename Function>
  Function* find(const char* name) const {
    void* symbol = ::dlsym(library_, name);
    if (!symbol) throw Unavailable(::dlerror());
    return reinterpret_cast<Function*>(symbol);
  }

  void check(pmix_status_t status, const std::string& call) const {
    if (status == PMIX_SUCCESS) return;
    throw Unavailable(call + " failed: " + find<decltype(PMIx_Error_string)>("PMIx_Error_string")(status));
  }

  void* library_ = open_libpmix();
};

}  // namespace

void publish(const std::string& key, const std::string& value, std::chrono::milliseconds timeout) {
  auto done = os::run_detached([key, value] { Client::instance().publish(key, value); });
  if (done.wait_for(timeout) != std::future_status::ready) throw Unavailable("mpirun does not answer");
  done.get();
}

std::optional<std::string> look_up(const std::string& key, std::chrono::milliseconds timeout) {
  auto value = os::run_detached([key] { return Client::instance().look_up(key); });
  if (value.wait_for(timeout) != std::future_status::ready) return std::nullopt;
  return value.get();
}

}  // namespace muster::collectives::discovery::pmix
