#include "launcher/plan/exports.h"

#include <algorithm>

#include "cluster/spelling.h"
#include "launcher/plan/text.h"

namespace muster::launcher {
namespace {

class Exports {
 public:
  explicit Exports(Plan& plan) : plan_(plan) {}

  /// `text` is NAME, NAME=VALUE or PREFIX*.
  void add(const Setting& setting, std::string_view text, const std::string& name_prefix = "") {
    const std::size_t equals = text.find('=');
    if (equals == 0 || text.empty()) setting.refuse("start with a name");
    if (equals != std::string_view::npos) {
      variables_[name_prefix + std::string(text.substr(0, equals))] = text.substr(equals + 1);
    } else if (text.ends_with('*')) {
      for (const auto& [name, value] : plan_.environment) {
        if (name.starts_with(text.substr(0, text.size() - 1))) variables_[name] = value;
      }
    } else if (const auto found = plan_.environment.find(text); found != plan_.environment.end()) {
      variables_[found->first] = found->second;
    } else {
      const std::string notice = "cannot export " + in_quotes(text) + ", which is not set";
      if (std::ranges::count(plan_.notices, notice) == 0) plan_.notices.push_back(notice);
    }
  }

  void prepend(const std::string& name, const std::string& folder) {
    if (const auto inherited = plan_.environment.find(name); inherited != plan_.environment.end()) {
      variables_.insert(*inherited);
    }
    std::string& path = variables_[name];
    path = path.empty() ? folder : folder + ":" + path;
  }

  cluster::Variables finish() && { return std::move(variables_); }

 private:
  Plan& plan_;
  cluster::Variables variables_;
};

}  // namespace

cluster::Variables exports_of(const Settings& job, const Settings& own, Plan& plan) {
  Exports exports(plan);
  for (const Setting& setting : job.all) {
    if (setting.name == "genv") exports.add(setting, setting.value);
    if (setting.name == "mca") exports.add(setting, setting.value, "OMPI_MCA_");
    if (setting.name == "pmixmca") exports.add(setting, setting.value, "PMIX_MCA_");
    if (setting.name == "export-list") {
      for (const std::string_view item : split(setting.value, ";")) exports.add(setting, item);
    }
  }
  for (const Setting& setting : own.all) {
    if (setting.name == "export" || setting.name == "env") exports.add(setting, setting.value);
  }
  if (!plan.spawn.prefix.empty()) {
    exports.prepend("PATH", plan.spawn.prefix + "/bin");
    exports.prepend("LD_LIBRARY_PATH", plan.spawn.prefix + "/lib");
  }
  return std::move(exports).finish();
}

}  // namespace muster::launcher
