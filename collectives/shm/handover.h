#pragma once

#include <cstddef>
#include <memory>

#include <muster/error.h>

#include "collectives/rendezvous.h"
#include "collectives/shm/segment.h"

namespace muster::collectives::shm {

/// The ranks cannot share memory. All of them throw it, with the same reason, so they can go another way.
class Unavailable : public Error {
 public:
  using Error::Error;
};

/// Rank 0 creates a segment with `bytes` reserved and hands it to the others over a Unix socket. That also
/// proves that they share a kernel and a user, which a host name does not. On return every rank attends the
/// segment. Collective.
std::shared_ptr<Segment> share_segment(const Rendezvous& rendezvous, std::size_t bytes);

}  // namespace muster::collectives::shm
