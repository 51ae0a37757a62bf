#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include <muster/communicator.h>
#include <muster/state.h>

namespace muster::detail {

/// How the ranks of an engine come to decide together. After each step they exchange a few numbers in the
/// host's memory, while a GPU is still busy with that step; more travels only if there is news.
class Agreement {
 public:
  struct Request {
    Outcome outcome;
    std::string reason;
  };
  struct News {
    std::optional<Request> request;          // of any rank; a stop goes before a suspension
    std::map<std::string, double> measured;  // on rank 0
  };

  /// Thread-safe. It is passed on by the next exchange.
  void ask(Request request);
  void forget_request();

  /// Collective. Throws InputError if the ranks are not at the same place.
  News exchange(const Communicator& all, const State& state, const std::map<std::string, double>& measured);

 private:
  std::mutex mutex_;
  std::optional<Request> request_;
};

}  // namespace muster::detail
