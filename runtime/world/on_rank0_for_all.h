#pragma once

#include <exception>
#include <functional>
#include <string>

#include <muster/error.h>
#include <muster/world.h>

namespace muster {

/// Runs `action` on rank 0. If it throws, so do the other ranks, which would otherwise go on alone.
/// Collective.
inline void on_rank0_for_all(const World& world, const std::function<void()>& action) {
  constexpr char kBadInput = 'i';
  constexpr char kOther = 'e';
  std::exception_ptr thrown;
  std::string verdict;
  try {
    if (world.rank() == 0) action();
  } catch (const std::exception& error) {
    thrown = std::current_exception();
    verdict = (dynamic_cast<const InputError*>(&error) ? kBadInput : kOther) + std::string(error.what());
  }
  world.communicator().broadcast(verdict);
  if (thrown) std::rethrow_exception(thrown);
  if (verdict.starts_with(kBadInput)) throw InputError(verdict.substr(1));
  if (verdict.starts_with(kOther)) throw PeerError("rank 0 " + verdict.substr(1));
}

}  // namespace muster
