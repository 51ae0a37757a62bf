#pragma once

#include <atomic>
#include <chrono>
#include <memory>
#include <optional>
#include <string>

namespace muster::mlflow {

/// Loads libcurl, unless that is done. It and the thirty libraries that it needs are opened at run time, so
/// that they cost other programs nothing. Throws InputError if it is missing.
void load_curl();

struct HttpOptions {
  /// For Basic authentication, if both are set. They come before the token.
  std::string username{};
  std::string password{};
  std::string token{};
  /// A file of the certificates to trust, in place of the system's.
  std::string certificates{};
  std::chrono::milliseconds timeout{};
};

/// An HTTP client for one thread, in which SIGPIPE must be blocked. It follows no redirect, so credentials
/// reach only the address that was asked, by way of the proxy that the environment may name.
class Http {
 public:
  struct Response {
    long status = 0;
    std::string body{};
    std::string redirect{};
  };

  /// A request ends within a second of `cancelled` being set.
  Http(const HttpOptions& options, const std::atomic<bool>& cancelled);
  ~Http();

  /// POSTs `json`, or without it GETs. Throws Error if no whole answer comes.
  Response request(const std::string& url, const std::optional<std::string>& json);

  /// `text` as a value in a URL's query.
  std::string escape(const std::string& text) const;

 private:
  struct Handles;
  std::unique_ptr<Handles> handles_;
};

}  // namespace muster::mlflow
