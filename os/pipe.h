#pragma once

#include "os/file_descriptor.h"

namespace muster::os {

/// Both ends of a new pipe. They block, and close on exec.
struct Pipe {
  /// Throws std::system_error if no descriptors are left.
  Pipe();

  FileDescriptor read_end;
  FileDescriptor write_end;
};

}  // namespace muster::os
