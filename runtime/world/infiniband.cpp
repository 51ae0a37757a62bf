#include "runtime/world/infiniband.h"

#include <strings.h>

#include <algorithm>
#include <fstream>
#include <vector>

namespace muster::startup {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code none_if_missing;
  std::vector<fs::path> entries(fs::directory_iterator(folder, none_if_missing), {});
  std::ranges::sort(entries);
  return entries;
}

bool is_active_port(const fs::path& port) {
  std::string number;
  std::string state;
  std::ifstream(port / "state") >> number >> state;  // "4: ACTIVE"
  return state == "ACTIVE";
}

bool is_open_adapter(const fs::path& descriptor) {
  std::error_code closed_meanwhile;
  return fs::read_symlink(descriptor, closed_meanwhile).string().starts_with("/dev/infiniband/uverbs");
}

}  // namespace

Infiniband find_infiniband(const cluster::Variables& variables, const fs::path& root) {
  Infiniband found;
  for (const fs::path& adapter : entries_of(root / "sys/class/infiniband")) {
    if (std::ranges::none_of(entries_of(adapter / "ports"), is_active_port)) continue;
    found.adapters += (found.adapters.empty() ? "" : ", ") + adapter.filename().string();
  }
  if (found.adapters.empty()) return found;

  const auto setting = [&](const std::string& name) {
    return variables.contains(name) ? variables.at(name) : "";
  };
  if (const std::string off = setting("NCCL_IB_DISABLE"); !off.empty() && off != "0") {
    found.why_unused = "NCCL_IB_DISABLE is " + off;
  } else if (::strcasecmp(setting("NCCL_NET").c_str(), "socket") == 0) {
    found.why_unused = "NCCL_NET is " + setting("NCCL_NET");
  } else if (std::ranges::none_of(entries_of(root / "proc/self/fd"), is_open_adapter)) {
    found.why_unused = "it has opened no adapter; check libibverbs, /dev/infiniband and NCCL_IB_HCA";
  }
  return found;
}

}  // namespace muster::startup
