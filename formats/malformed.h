#pragma once

#include <muster/error.h>

namespace muster::formats {

/// Bytes are not what their format demands. The message says how; the caller adds which file it was.
class Malformed : public InputError {
 public:
  using InputError::InputError;
};

}  // namespace muster::formats
