#include "collectives/discovery/pmix_client.h"

#include <dlfcn.h>
#include <pmix.h>

#include <cstdlib>
#include <functional>
#include <future>
#include <memory>
#include <string_view>

#include "os/at_exit.h"
#include "os/companion.h"
#include "os/detached.h"

namespace muster::collectives::discovery::pmix {
namespace {

constexpr const char* kLibpmix = "libpmix.so.2";

void* open_libpmix() {
  void* library = ::dlopen(kLibpmix, RTLD_NOW);
  if (library) return library;
  const std::string problem = ::dlerror();
  const char* beside_mpirun = std::getenv("OMPI_LIBDIR_LOC");  // version 5 says where that is
  if (beside_mpirun) library = ::dlopen((std::string(beside_mpirun) + "/" + kLibpmix).c_str(), RTLD_NOW);
  if (!library) throw Unavailable(problem);
  return library;
}

bool is_connected() {
  void* library = ::dlopen(kLibpmix, RTLD_NOW | RTLD_NOLOAD);
  void* initialized = library ? ::dlsym(library, "PMIx_Initialized") : nullptr;
  return initialized != nullptr && reinterpret_cast<decltype(&PMIx_Initialized)>(initialized)() != 0;
}

/// Makes the process's connection to mpirun, or shares the one that it has.
class Client {
 public:
  Client() {
    pmix_proc_t self{};
    check(find<decltype(PMIx_Init)>("PMIx_Init")(&self, nullptr, 0), "PMIx_Init");
  }

  /// mpirun fails a job whose rank exits without this.
  void leave() const { finalize_(nullptr, 0); }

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
  decltype(PMIx_Finalize)* finalize_ = find<decltype(PMIx_Finalize)>("PMIx_Finalize");
};

using Question = std::function<std::string(const Client&)>;

std::optional<std::string> ask_from_outside(const Question& question, std::chrono::milliseconds timeout) {
  const auto work = [&](const os::Reply& reply) {
    std::optional<Client> client;
    try {
      reply("+" + question(client.emplace()));
    } catch (const std::exception& error) {
      reply(std::string("-") + error.what());
    }
    if (client) client->leave();
  };
  const std::optional<std::string> answer = os::ask_companion(work, timeout);
  if (!answer) return std::nullopt;
  if (!answer->starts_with('+'))
    throw Unavailable(answer->empty() ? "libpmix has crashed" : answer->substr(1));
  return answer->substr(1);
}

std::optional<std::string> ask_from_inside(const Question& question, std::chrono::milliseconds timeout) {
  auto answer = os::run_detached([question, timeout] {
    const Client client;
    os::at_exit([client, timeout](int status) {
      if (status != 0) return;
      os::exit_after(timeout, "PMIx_Finalize");
      client.leave();
    });
    return question(client);
  });
  if (answer.wait_for(timeout) != std::future_status::ready) return std::nullopt;
  return answer.get();
}

// MPI_Init may be yet to come, so the connection stays open: mpirun 4 describes the job only to a rank's
// first one, and mpirun 5 miscounts a rank that has closed one. But Open MPI 5 fails if it finds libpmix in
// use, so there another process must hold it.
std::optional<std::string> ask(const Question& question, std::chrono::milliseconds timeout) {
  const bool version_5 = std::getenv("PRTE_LAUNCHED") != nullptr;
  return version_5 && !is_connected() ? ask_from_outside(question, timeout)
                                      : ask_from_inside(question, timeout);
}

}  // namespace

void publish(const std::string& key, const std::string& value, std::chrono::milliseconds timeout) {
  const auto question = [key, value](const Client& client) {
    client.publish(key, value);
    return std::string();
  };
  if (!ask(question, timeout)) throw Unavailable("mpirun does not answer");
}

std::optional<std::string> look_up(const std::string& key, std::chrono::milliseconds timeout) {
  return ask([key](const Client& client) { return client.look_up(key); }, timeout);
}

}  // namespace muster::collectives::discovery::pmix
