#pragma once

namespace muster {

struct Registry;

/// All that `muster-train` does, as the body of a main(): reads the command line and the config, makes the
/// World, trains, reports a failure, and returns the exit status.
[[nodiscard]] int train_main(int argc, const char* const* argv, const Registry& registry);
/// The same with built_in_registry().
[[nodiscard]] int train_main(int argc, const char* const* argv);

}  // namespace muster
