#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "collectives/discovery/whereabouts.h"

namespace muster::collectives::discovery {

struct Endpoint {
  std::string address;
  std::uint16_t port;
};

/// Tries each host and port in turn, over and over, until the store is found. Throws PeerError after the
/// round in which `timeout` runs out, and Error if no host has an address.
///
/// The store's client would retry by itself, but so slowly that a rank which starts before rank 0 would hold
/// up every restart.
Endpoint search(const Whereabouts& whereabouts, std::chrono::milliseconds timeout);

}  // namespace muster::collectives::discovery
