#include "runtime/loggers/mlflow/http.h"

#include <curl/curl.h>
#include <dlfcn.h>

#include <array>

#include <muster/error.h>

namespace muster::mlflow {
namespace {

class Curl {
  static void* open() {
    for (const char* name : {"libcurl.so.4", "libcurl-gnutls.so.4"}) {
      if (void* handle = ::dlopen(name, RTLD_NOW)) return handle;
    }
    throw InputError(std::string("logging to MLflow needs libcurl: ") + ::dlerror());
  }

  template <typename Function>
  Function* find(const char* name) const {
    if (void* symbol = ::dlsym(handle_, name)) return reinterpret_cast<Function*>(symbol);
    throw InputError(std::string("logging to MLflow needs a newer libcurl: ") + ::dlerror());
  }

  void* handle_ = open();

 public:
#define MUSTER_CURL_FUNCTION(name) \
  decltype(::curl_##name)* const name = find<decltype(::curl_##name)>("curl_" #name)
  MUSTER_CURL_FUNCTION(easy_cleanup);
  MUSTER_CURL_FUNCTION(easy_escape);
  MUSTER_CURL_FUNCTION(easy_getinfo);
  MUSTER_CURL_FUNCTION(easy_init);
  MUSTER_CURL_FUNCTION(easy_perform);
  MUSTER_CURL_FUNCTION(easy_setopt);
  MUSTER_CURL_FUNCTION(easy_strerror);
  MUSTER_CURL_FUNCTION(free);
  MUSTER_CURL_FUNCTION(global_init);
  MUSTER_CURL_FUNCTION(slist_append);
  MUSTER_CURL_FUNCTION(slist_free_all);
#undef MUSTER_CURL_FUNCTION

  Curl() {
    if (global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) throw Error("libcurl cannot start");
  }
};

const Curl& curl() {
  static const Curl library;
  return library;
}

std::size_t receive(char* bytes, std::size_t /*one*/, std::size_t size, void* target) {
  constexpr std::size_t kLongestBody = std::size_t{64} << 20;
  auto& body = *static_cast<std::string*>(target);
  return body.append(bytes, size).size() <= kLongestBody ? size : 0;
}

int is_cancelled(void* flag, curl_off_t, curl_off_t, curl_off_t, curl_off_t) {
  return static_cast<const std::atomic<bool>*>(flag)->load() ? 1 : 0;
}

}  // namespace

void load_curl() { curl(); }

struct Http::Handles {
  template <typename Value>
  void set(CURLoption option, Value value) {
    const CURLcode code = curl().easy_setopt(easy.get(), option, value);
    if (code != CURLE_OK) throw Error(curl().easy_strerror(code));
  }

  void add_header(const std::string& line) {
    headers.reset(curl().slist_append(headers.release(), line.c_str()));
  }

  std::array<char, CURL_ERROR_SIZE> error{};
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers{nullptr, curl().slist_free_all};
  std::unique_ptr<CURL, void (*)(CURL*)> easy{curl().easy_init(), curl().easy_cleanup};
};

Http::Http(const HttpOptions& options, const std::atomic<bool>& cancelled)
    : handles_(std::make_unique<Handles>()) {
  Handles& client = *handles_;
  client.add_header("Content-Type: application/json");
  client.add_header("Expect:");  // or a large body waits for a go-ahead
  if (!options.username.empty() && !options.password.empty()) {
    client.set(CURLOPT_USERNAME, options.username.c_str());
    client.set(CURLOPT_PASSWORD, options.password.c_str());
  } else if (!options.token.empty()) {
    client.add_header("Authorization: Bearer " + options.token);
  }
  if (!options.certificates.empty()) client.set(CURLOPT_CAINFO, options.certificates.c_str());
  client.set(CURLOPT_HTTPHEADER, client.headers.get());
  client.set(CURLOPT_USERAGENT, "muster");
  client.set(CURLOPT_ERRORBUFFER, client.error.data());
  client.set(CURLOPT_WRITEFUNCTION, &receive);
  client.set(CURLOPT_NOSIGNAL, 1L);
  client.set(CURLOPT_TIMEOUT_MS, static_cast<long>(options.timeout.count()));
  client.set(CURLOPT_NOPROGRESS, 0L);
  client.set(CURLOPT_XFERINFOFUNCTION, &is_cancelled);
  client.set(CURLOPT_XFERINFODATA, &cancelled);
#if CURL_AT_LEAST_VERSION(7, 87, 0)
  // Has a timeout leave a stuck name lookup behind. An older library does not know the option.
  curl().easy_setopt(client.easy.get(), CURLOPT_QUICK_EXIT, 1L);
#endif
}

Http::~Http() = default;

Http::Response Http::request(const std::string& url, const std::optional<std::string>& json) {
  Handles& client = *handles_;
  Response response;
  client.set(CURLOPT_URL, url.c_str());
  client.set(CURLOPT_WRITEDATA, &response.body);
  if (json) {
    client.set(CURLOPT_POSTFIELDS, json->c_str());
  } else {
    client.set(CURLOPT_HTTPGET, 1L);
  }
  client.error[0] = '\0';
  if (const CURLcode code = curl().easy_perform(client.easy.get()); code != CURLE_OK) {
    throw Error(client.error[0] != '\0' ? client.error.data() : curl().easy_strerror(code));
  }
  const char* redirect = nullptr;
  curl().easy_getinfo(client.easy.get(), CURLINFO_RESPONSE_CODE, &response.status);
  curl().easy_getinfo(client.easy.get(), CURLINFO_REDIRECT_URL, &redirect);
  if (redirect) response.redirect = redirect;
  return response;
}

std::string Http::escape(const std::string& text) const {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl().easy_escape(handles_->easy.get(), text.c_str(), static_cast<int>(text.size())), curl().free);
  if (!escaped) throw Error("libcurl cannot put a name into a URL");
  return escaped.get();
}

}  // namespace muster::mlflow
