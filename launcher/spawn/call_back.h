#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "launcher/io/link.h"
#include "launcher/network/cipher.h"

/// How an agent that srun started gets its link. Slurm sends command lines, variables and stdio over the
/// network in clear, so no secret is handed down at all. Instead each side makes a key pair, and only public
/// keys travel:
///
///  1. `muster` puts its addresses and its key on the agent's command line, as a CallBack.
///  2. The agent prints its own key in its Greeting, which `muster` reads from srun.
///  3. It calls, hears the key of `muster`, and says its key and one encrypted byte, to prove that the key is
///  its own.
///  4. `muster` admits a caller only with a key from a greeting, and only once. All else is encrypted.
namespace muster::launcher {

struct CallBack {
  std::vector<std::string> addresses;
  std::uint16_t port = 0;
  std::string key;

  /// One word, with nothing in it that a shell would act on.
  std::string text() const;
  /// Throws InputError.
  static CallBack parse(const std::string& text);
};

/// The agent's side. Throws Error if `muster` does not answer.
ByteStream call_back(const CallBack& call, const KeyPair& own);

/// The size of what a caller says in step 3: its key, and a record of the cipher.
inline constexpr std::size_t kIntroductionSize = KeyPair::kPublicKeySize + 2 + 16 + 1;

/// The side of `muster`: the cipher for a caller whose introduction proves that the key in it is its own, or
/// null.
std::shared_ptr<StreamFilter> verify_introduction(const std::string& introduction, const KeyPair& own);

}  // namespace muster::launcher
