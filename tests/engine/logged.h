#pragma once

#include <functional>
#include <string>

#include "tests/ranks.h"

namespace muster {

/// What rank 0 logs while `action` runs, on all ranks.
inline std::string logged_by(const std::function<void()>& action) {
  testing::internal::CaptureStderr();
  try {
    action();
  } catch (...) {
    testing::internal::GetCapturedStderr();
    throw;
  }
  std::string text = testing::internal::GetCapturedStderr();
  world().communicator().broadcast(text);
  return text;
}

inline int last_rank() { return world().size() - 1; }

}  // namespace muster
