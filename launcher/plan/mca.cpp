#include "launcher/plan/mca.h"

#include <algorithm>

#include "launcher/plan/text.h"

namespace muster::launcher {
namespace {

struct Key {
  /// Those of Open MPI 4, then those of 5.
  std::string_view spellings;
  std::string_view setting;
  bool is_switch = false;
};

constexpr Key kLauncherKeys[] = {
    {"plm_rsh_agent orte_rsh_agent plm_ssh_agent", "rsh-agent"},
    {"plm_rsh_args plm_ssh_args", "rsh-args"},
    {"plm_rsh_num_concurrent plm_ssh_num_concurrent", "concurrent-starts"},
    {"orte_default_hostfile prte_default_hostfile", "default-hostfile"},
    {"orte_set_default_slots prte_set_default_slots", "default-slots"},
    {"oob_tcp_if_include prte_if_include", "interfaces"},
    {"rmaps_base_mapping_policy rmaps_default_mapping_policy", "map-by"},
    {"rmaps_base_ranking_policy rmaps_default_ranking_policy", "rank-by"},
    {"hwloc_base_binding_policy hwloc_default_binding_policy", "bind-to"},
    {"rmaps_base_oversubscribe", "oversubscribe", true},
    {"mca_base_env_list", "export-list"},
};

const Key* find_key(std::string_view name) {
  for (const Key& key : kLauncherKeys) {
    if (std::ranges::count(split(key.spellings), name) > 0) return &key;
  }
  return nullptr;
}

bool is_on(const Setting& setting) {
  const std::string value = lower_case(setting.value);
  if (std::ranges::count(split("1 true t yes y enabled"), value) > 0) return true;
  if (std::ranges::count(split("0 false f no n disabled"), value) > 0) return false;
  setting.refuse("be true or false");
}

/// An empty value, or a switch that is off, takes back what was set before.
void set(const Key& key, const std::string& value, const std::string& origin, Settings& settings) {
  const Setting setting{std::string(key.setting), value, origin};
  std::erase_if(settings.all, [&](const Setting& earlier) { return earlier.name == setting.name; });
  if (!value.empty() && (!key.is_switch || is_on(setting))) settings.all.push_back(setting);
}

}  // namespace

Settings resolve_mca_keys(const Settings& flags, const cluster::Variables& environment) {
  Settings settings;
  for (const auto& [name, value] : environment) {
    if (!name.starts_with("OMPI_MCA_") && !name.starts_with("PRTE_MCA_")) continue;
    if (const Key* key = find_key(name.substr(name.find("MCA_") + 4))) set(*key, value, name, settings);
  }
  std::vector<Setting> others;
  for (const Setting& flag : flags.all) {
    const std::string name = flag.value.substr(0, flag.value.find('='));
    if (const Key* key = flag.name == "mca" ? find_key(name) : nullptr) {
      set(*key, flag.value.substr(name.size() + 1), "--mca " + name, settings);
    } else {
      others.push_back(flag);
    }
  }
  settings.all.insert(settings.all.end(), others.begin(), others.end());
  return settings;
}

}  // namespace muster::launcher
