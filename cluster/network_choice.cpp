#include "cluster/network_choice.h"

#include <algorithm>
#include <fstream>
#include <initializer_list>
#include <string>

namespace muster::cluster {
namespace {

/// Whether one of `keys` is set, as a variable with this prefix or in one of the library's own `files`.
bool user_has_set(const Variables& variables, const std::string& prefix,
                  std::initializer_list<std::string> keys, std::initializer_list<std::string> files) {
  if (std::ranges::any_of(keys, [&](const std::string& key) { return variables.contains(prefix + key); }))
    return true;
  for (const std::string& file : files) {
    std::ifstream lines(file);
    for (std::string line; std::getline(lines >> std::ws, line);) {
      if (std::ranges::any_of(keys, [&](const std::string& key) { return line.starts_with(key); }))
        return true;
    }
  }
  return false;
}

}  // namespace

bool user_has_chosen_for_nccl(const Variables& variables) {
  return user_has_set(
      variables, "", {"NCCL_SOCKET_IFNAME"},
      {value_of(variables, "NCCL_CONF_FILE"), value_of(variables, "HOME") + "/.nccl.conf", "/etc/nccl.conf"});
}

bool user_has_chosen_for_open_mpi(const Variables& variables) {
  return user_has_set(
      variables, "OMPI_MCA_", {"btl_tcp_if_include", "btl_tcp_if_exclude"},
      {value_of(variables, "HOME") + "/.openmpi/mca-params.conf", "/etc/openmpi/openmpi-mca-params.conf"});
}

}  // namespace muster::cluster
