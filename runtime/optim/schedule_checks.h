#pragma once

#include <cmath>

#include <c10/util/StringUtil.h>
#include <muster/error.h>

namespace muster {

inline void require_at_least_0(const char* name, double value) {
  if (!(value >= 0) || std::isinf(value))
    throw InputError(c10::str(name, " must be at least 0, not ", value));
}

}  // namespace muster
