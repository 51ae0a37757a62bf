#include "os/pipe.h"

#include <fcntl.h>
#include <unistd.h>

namespace muster::os {

Pipe::Pipe() {
  int ends[2];
  if (::pipe2(ends, O_CLOEXEC) != 0) throw_errno("cannot make a pipe");
  read_end.reset(ends[0]);
  write_end.reset(ends[1]);
}

}  // namespace muster::os
