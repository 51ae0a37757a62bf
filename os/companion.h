#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <string>

namespace muster::os {

/// Sends a companion's answer, of 1 to 65536 bytes, and returns when the process that has asked exits.
using Reply = std::function<void(const std::string&)>;

/// Runs `work` in a forked copy of this process, for a library that must leave no trace in this one. The copy
/// keeps no descriptor but the standard three, takes no signal, and is not a child to wait for. It ends with
/// this process, after a moment for `work` to return.
///
/// Returns the answer, which is empty if the copy has died without one, or nothing after `timeout`. Throws
/// std::system_error.
std::optional<std::string> ask_companion(const std::function<void(const Reply&)>& work,
                                         std::chrono::milliseconds timeout);

}  // namespace muster::os
