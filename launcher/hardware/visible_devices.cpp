#include "launcher/hardware/visible_devices.h"

#include <algorithm>
#include <charconv>

namespace muster::launcher {
namespace {

struct Choice {
  const Device* device;
  /// Empty for a whole GPU.
  std::string_view instance{};

  bool operator==(const Choice&) const = default;
};

/// A UUID may be cut short as long as it fits only one device.
std::optional<Choice> find_by_uuid(std::span<const Device> devices, std::string_view prefix) {
  std::vector<Choice> matches;
  for (const Device& device : devices) {
    if (device.uuid.starts_with(prefix)) matches.push_back({&device});
    if (!device.instances) continue;
    for (const std::string& instance : *device.instances) {
      if (instance.starts_with(prefix)) matches.push_back({&device, instance});
    }
  }
  return matches.size() == 1 ? std::optional(matches.front()) : std::nullopt;
}

std::optional<Choice> find(std::span<const Device> devices, std::string_view name) {
  // The older form of an instance's name: MIG-<the GPU's UUID>/<GPU instance>/<compute instance>.
  if (name.starts_with("MIG-GPU-")) {
    const std::optional<Choice> parent = find_by_uuid(devices, name.substr(4, name.find('/') - 4));
    return parent && parent->device->instances ? std::optional(Choice{parent->device, name}) : std::nullopt;
  }
  if (name.starts_with("GPU-") || name.starts_with("MIG-")) return find_by_uuid(devices, name);
  // Like CUDA, this ignores what follows the digits.
  std::size_t index = 0;
  const bool is_number = std::from_chars(name.data(), name.data() + name.size(), index).ec == std::errc();
  return is_number && index < devices.size() ? std::optional(Choice{&devices[index]}) : std::nullopt;
}

/// CUDA stops at the first name that it cannot resolve, and sees nothing if a device is named twice.
std::vector<Choice> parse_list(std::span<const Device> devices, std::string_view list) {
  std::vector<Choice> choices;
  while (!list.empty()) {
    list.remove_prefix(std::min(list.find_first_not_of(' '), list.size()));
    const std::string_view name = list.substr(0, list.find(','));
    const std::optional<Choice> choice = find(devices, name.substr(0, name.find(' ')));
    if (!choice) break;
    if (std::ranges::count(choices, *choice) > 0) return {};
    choices.push_back(*choice);
    list.remove_prefix(std::min(name.size() + 1, list.size()));
  }
  return choices;
}

}  // namespace

std::vector<cluster::Gpu> visible_gpus(std::span<const Device> devices,
                                       std::optional<std::string_view> list) {
  std::vector<Choice> choices;
  if (list) {
    choices = parse_list(devices, *list);
  } else {
    for (const Device& device : devices) choices.push_back({&device});
  }
  std::vector<cluster::Gpu> gpus;
  for (const auto& [device, instance] : choices) {
    const bool has_no_instance = device->instances && device->instances->empty();
    if (!has_no_instance) gpus.push_back({device->near_cpus});
  }
  return gpus;
}

}  // namespace muster::launcher
