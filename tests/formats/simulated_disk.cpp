#include "tests/formats/simulated_disk.h"

#include <algorithm>
#include <cerrno>
#include <random>
#include <set>

namespace muster::formats {

namespace fs = std::filesystem;

struct SimulatedDisk::Node {
  bool is_folder = false;
  Node* parent = nullptr;
  std::string name{};
  std::map<std::string, Node*> entries{};
  std::string bytes{};
  std::string synced_bytes{};
  std::set<int> locked_in{};
};

/// A node is created (no `from`), renamed, or removed (no `to`).
struct SimulatedDisk::Change {
  Node* node = nullptr;
  Node* from = nullptr;
  Node* to = nullptr;
  std::string name{};
  bool synced = false;
};

class SimulatedDisk::File final : public OpenFile {
 public:
  File(Process& process, Node& node, bool writable) : process_(process), node_(node), writable_(writable) {}

  ~File() override {
    const std::scoped_lock lock(process_.disk_.mutex_);
    if (has_lock_) node_.locked_in.erase(process_.lock_domain);
  }

  int read(std::span<char> buffer, std::size_t& count) override {
    return process_.call("read", [&] {
      position_ = std::min(position_, node_.bytes.size());
      count = node_.bytes.copy(buffer.data(), std::min(buffer.size(), process_.max_transfer), position_);
      position_ += count;
      return node_.is_folder ? EISDIR : 0;
    });
  }

  int write(std::string_view bytes, std::size_t& count) override {
    return process_.call("write", [&] {
      count = std::min(bytes.size(), process_.max_transfer);
      node_.bytes.resize(std::max(node_.bytes.size(), position_ + count));
      position_ += bytes.copy(node_.bytes.data() + position_, count);
      return 0;
    });
  }

  int sync() override {
    return process_.call("sync", [&] {
      node_.synced_bytes = node_.bytes;
      return 0;
    });
  }

  int lock() override {
    return process_.call("lock", [&] {
      if (node_.locked_in.contains(process_.lock_domain)) return EWOULDBLOCK;
      has_lock_ = writable_ && node_.locked_in.insert(process_.lock_domain).second;
      return 0;
    });
  }

 private:
  Process& process_;
  Node& node_;
  bool writable_;
  bool has_lock_ = false;
  std::size_t position_ = 0;
};

SimulatedDisk::SimulatedDisk() { nodes_.push_back(std::make_unique<Node>(Node{.is_folder = true})); }

SimulatedDisk::~SimulatedDisk() = default;

void SimulatedDisk::lose_power(std::uint32_t seed) {
  const std::scoped_lock lock(mutex_);
  std::minstd_rand random(seed * 2654435761UL);
  const auto survives = [&] { return seed != 0 && (random() >> 8) % 2 == 0; };
  for (const auto& node : nodes_) {
    if (node->bytes != node->synced_bytes) {
      node->bytes =
          survives() ? node->bytes.substr(0, random() % (node->bytes.size() + 1)) : node->synced_bytes;
    }
    *node = {.is_folder = node->is_folder, .bytes = node->bytes, .synced_bytes = node->bytes};
  }
  std::erase_if(changes_, [&](const Change& change) { return !change.synced && !survives(); });
  for (Change& change : changes_) {
    change.synced = true;
    apply(change);
  }
}

std::map<std::string, std::string> SimulatedDisk::files() const {
  const std::scoped_lock lock(mutex_);
  std::map<std::string, std::string> files;
  const std::function<void(const fs::path&, const Node&)> visit = [&](const fs::path& path,
                                                                      const Node& node) {
    if (!node.is_folder) files[path] = node.bytes;
    for (const auto& [name, entry] : node.entries) visit(path / name, *entry);
  };
  visit("/", *nodes_.front());
  return files;
}

int SimulatedDisk::find(const fs::path& path, Node*& node, fs::path* resolved) const {
  node = nodes_.front().get();
  for (const fs::path& part : path) {
    const std::string& name = part.native();
    if (!node->is_folder) return ENOTDIR;
    if (name.empty() || name == "/" || name == ".") continue;
    if (name == "..") {
      if (node->parent) node = node->parent;
      continue;
    }
    const auto entry = node->entries.find(name);
    if (entry == node->entries.end()) return ENOENT;
    node = entry->second;
  }
  if (resolved) *resolved = ("/" / path).lexically_normal();
  return 0;
}

int SimulatedDisk::find_folder(const fs::path& path, Node*& node) const {
  if (const int error = find(path, node)) return error;
  return node->is_folder ? 0 : ENOTDIR;
}

SimulatedDisk::Node* SimulatedDisk::create(Node* folder, const std::string& name, bool is_folder) {
  Node* node = nodes_.emplace_back(std::make_unique<Node>(Node{.is_folder = is_folder})).get();
  record({.node = node, .to = folder, .name = name});
  return node;
}

void SimulatedDisk::record(const Change& change) { apply(changes_.emplace_back(change)); }

void SimulatedDisk::apply(const Change& change) {
  Node& node = *change.node;
  if (node.parent) node.parent->entries.erase(node.name);
  node.parent = change.to;
  node.name = change.name;
  if (!change.to) return;
  Node*& entry = change.to->entries[change.name];
  if (entry) entry->parent = nullptr;
  entry = &node;
}

int SimulatedDisk::Process::call(std::string_view name, const std::function<int()>& action) {
  if (const int error = before(name)) return error;
  const std::scoped_lock lock(disk_.mutex_);
  return action();
}

int SimulatedDisk::Process::status(const Path& path, FileStatus& status) {
  return call("status", [&] {
    Node* node = nullptr;
    if (const int error = disk_.find(path, node)) return error;
    status = {node->is_folder ? FileStatus::Kind::Folder : FileStatus::Kind::File, std::ssize(node->bytes)};
    return 0;
  });
}

int SimulatedDisk::Process::resolve(const Path& path, Path& resolved) {
  Node* node = nullptr;
  return call("resolve", [&] { return disk_.find(path, node, &resolved); });
}

int SimulatedDisk::Process::list(const Path& folder, std::vector<std::string>& names) {
  return call("list", [&] {
    Node* node = nullptr;
    if (const int error = disk_.find_folder(folder, node)) return error;
    for (const auto& [name, entry] : node->entries) names.push_back(name);
    return 0;
  });
}

int SimulatedDisk::Process::open(const Path& path, Mode mode, std::unique_ptr<OpenFile>& file) {
  Node* node = nullptr;
  const int result = call(mode == Mode::Create ? "create" : "open", [&] {
    if (mode != Mode::Create) return disk_.find(path, node);
    Node* folder = nullptr;
    if (const int error = disk_.find_folder(path.parent_path(), folder)) return error;
    if (disk_.find(path, node) != 0) node = disk_.create(folder, path.filename(), false);
    node->bytes.clear();
    return node->is_folder ? EISDIR : 0;
  });
  if (result == 0) file = std::make_unique<File>(*this, *node, mode != Mode::Read);
  return result;
}

int SimulatedDisk::Process::make_folder(const Path& path) {
  return call("make_folder", [&] {
    Node* folder = nullptr;
    if (const int error = disk_.find_folder(path.parent_path(), folder)) return error;
    if (folder->entries.contains(path.filename())) return EEXIST;
    disk_.create(folder, path.filename(), true);
    return 0;
  });
}

int SimulatedDisk::Process::sync_folder(const Path& path) {
  return call("sync_folder", [&] {
    Node* folder = nullptr;
    if (const int error = disk_.find_folder(path, folder)) return error;
    for (Change& change : disk_.changes_) change.synced |= change.from == folder || change.to == folder;
    return 0;
  });
}

int SimulatedDisk::Process::rename(const Path& from, const Path& to) {
  return call("rename", [&] {
    Node* node = nullptr;
    Node* folder = nullptr;
    if (const int error = disk_.find(from, node)) return error;
    if (const int error = disk_.find_folder(to.parent_path(), folder)) return error;
    if (Node* replaced = nullptr; disk_.find(to, replaced) == 0) {
      if (replaced->is_folder != node->is_folder) return node->is_folder ? ENOTDIR : EISDIR;
      if (!replaced->entries.empty()) return ENOTEMPTY;
    }
    disk_.record({.node = node, .from = node->parent, .to = folder, .name = to.filename()});
    return 0;
  });
}

int SimulatedDisk::Process::remove(const Path& path) {
  return call("remove", [&] {
    Node* node = nullptr;
    if (const int error = disk_.find(path, node)) return error;
    if (!node->entries.empty()) return ENOTEMPTY;
    disk_.record({.node = node, .from = node->parent});
    return 0;
  });
}

}  // namespace muster::formats
