#include "cluster/rank_link.h"

#include <charconv>
#include <utility>

namespace muster::cluster {
namespace {

struct Note {
  std::string kind;
  Variables fields{};

  bool get(const char* name, std::string& text) const {
    text = value_of(fields, name);
    return !text.empty();
  }

  bool get(const char* name, std::integral auto& number) const {
    const std::string digits = value_of(fields, name);
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    return error == std::errc() && *end == '\0';
  }

  std::optional<std::string> find(const char* name) const {
    return fields.contains(name) ? std::optional(fields.at(name)) : std::nullopt;
  }
};

Note note_of(const Hello& hello) {
  return {"hello",
          {{"token", hello.token},
           {"rank", std::to_string(hello.rank)},
           {"world_size", std::to_string(hello.world_size)}}};
}

Note note_of(const Change& change) {
  Note note{"change", {{"name", change.name}}};
  if (change.from) note.fields["from"] = *change.from;
  if (change.to) note.fields["to"] = *change.to;
  return note;
}

Note note_of(const Checkpointed& checkpoint) {
  return {"checkpoint",
          {{"folder", checkpoint.folder},
           {"step", std::to_string(checkpoint.step)},
           {"saved", checkpoint.saved ? "1" : "0"}}};
}

Note note_of(Welcome) { return {"welcome"}; }

std::optional<Note> note_in(std::string_view packet) {
  if (!packet.ends_with('\0')) return std::nullopt;
  const auto next_word = [&] {
    const std::string_view word = packet.substr(0, packet.find('\0'));
    packet.remove_prefix(word.size() + 1);
    return std::string(word);
  };
  Note note{next_word()};
  while (!packet.empty()) {
    std::string name = next_word();
    if (packet.empty()) return std::nullopt;
    note.fields.emplace(std::move(name), next_word());
  }
  return note;
}

}  // namespace

std::string packet_of(const RankMessage& message) {
  const Note note = std::visit([](const auto& content) { return note_of(content); }, message);
  std::string packet = note.kind + '\0';
  for (const auto& [name, value] : note.fields) packet.append(name + '\0').append(value + '\0');
  return packet;
}

std::optional<RankMessage> message_in(std::string_view packet) {
  const std::optional<Note> note = note_in(packet);
  if (!note) return std::nullopt;
  if (Hello hello; note->kind == "hello" && note->get("token", hello.token) &&
                   note->get("rank", hello.rank) && note->get("world_size", hello.world_size)) {
    return hello;
  }
  if (std::string name; note->kind == "change" && note->get("name", name))
    return Change{name, note->find("from"), note->find("to")};
  if (Checkpointed checkpoint; note->kind == "checkpoint" && note->get("folder", checkpoint.folder) &&
                               note->get("step", checkpoint.step)) {
    checkpoint.saved = note->find("saved") == "1";
    return checkpoint;
  }
  if (note->kind == "welcome") return Welcome{};
  return std::nullopt;
}

}  // namespace muster::cluster
