#include "launcher/console/line_labels.h"

#include <array>
#include <ctime>

namespace muster::launcher {
namespace {

std::string time_of_day() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  std::array<char, 64> text{};
  return {text.data(),
          std::strftime(text.data(), text.size(), "%a %b %e %H:%M:%S %Y", ::localtime_r(&now, &local))};
}

}  // namespace

LineMerger::Label label_for(const StreamOptions& options) {
  using Tag = StreamOptions::Tag;
  if (options.tag == Tag::None && !options.timestamp) return {};
  return [tag = options.tag, timestamp = options.timestamp](LineMerger::Source source) {
    const std::string rank = std::to_string(source.rank);
    std::string label = timestamp ? time_of_day() : "";
    if (tag == Tag::Hydra) return label + "[" + rank + "] ";
    if (tag == Tag::OpenMpi) label += "[1," + rank + "]";
    return label + (source.stream == cluster::Stream::Stdout ? "<stdout>:" : "<stderr>:");
  };
}

}  // namespace muster::launcher
