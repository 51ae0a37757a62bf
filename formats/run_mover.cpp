#include "formats/run_mover.h"

#include <cerrno>
#include <utility>

#include "formats/json_fields.h"
#include "formats/stored_checkpoint.h"

namespace muster::formats {

namespace fs = std::filesystem;

namespace {

constexpr std::int64_t kMaxPlanBytes = 64 << 20;
constexpr std::int64_t kMaxPlanValues = 1'000'000;

std::string previous_name(std::int64_t number) { return "previous-" + std::to_string(number); }

Json encode_names(const std::vector<std::string>& names) {
  Json array = Json::array();
  for (const std::string& name : names) array.push_back(encode_bytes(name));
  return array;
}

std::vector<std::string> names_field(const Json& object, const std::string& field_name) {
  std::vector<std::string> names;
  for (const Json& value : field(object, field_name, Json::value_t::array)) {
    const std::string& name = names.emplace_back(decode_bytes(value));
    if (name.empty() || name == "." || name == ".." || name.find_first_of({'/', '\0'}) != std::string::npos) {
      throw Malformed("it names something outside the folder");
    }
  }
  return names;
}

}  // namespace

struct RunMover::Plan {
  JobIdentity job;
  std::int64_t number = 1;
  Entries entries;
};

RunMover::RunMover(Storage storage, fs::path run_folder, const FolderClaim& claim)
    : storage_(storage),
      run_folder_(std::move(run_folder)),
      claim_(claim),
      unfinished_(claim.records() / "moving.json"),
      finished_(claim.records() / "moved.json") {}

std::optional<fs::path> RunMover::finish() const {
  const std::optional<Plan> plan = read_plan(unfinished_);
  return plan ? carry_out(*plan) : std::nullopt;
}

bool RunMover::moved_by_earlier_attempt() const {
  const std::optional<Plan> plan = read_plan(finished_);
  return plan && claim_.job().is_later_attempt_of(plan->job);
}

std::optional<fs::path> RunMover::move(const Entries& entries) const {
  Plan plan{.job = claim_.job(), .entries = entries};
  while (storage_.exists(run_folder_ / previous_name(plan.number)) ||
         storage_.exists(run_folder_ / kCheckpointsFolder / previous_name(plan.number))) {
    ++plan.number;
  }
  const Json json = {{"job", encode_job(plan.job)},
                     {"previous", plan.number},
                     {"checkpoints", encode_names(entries.checkpoints)},
                     {"files", encode_names(entries.files)},
                     {"copies", encode_names(entries.copies)}};
  const fs::path draft = claim_.work() / unfinished_.filename();
  storage_.write(draft, json.dump(2) + "\n");
  storage_.rename(draft, unfinished_);
  return carry_out(plan);
}

std::optional<RunMover::Plan> RunMover::read_plan(const fs::path& file) const try {
  if (storage_.status(file).kind != FileStatus::Kind::File) return std::nullopt;
  const Json json = parse_object(storage_.read(file, kMaxPlanBytes), "it", kMaxPlanValues);
  return Plan{.job = job_field(json),
              .number = count_field(json, "previous"),
              .entries = {.checkpoints = names_field(json, "checkpoints"),
                          .files = names_field(json, "files"),
                          .copies = names_field(json, "copies")}};
} catch (const Malformed& error) {
  throw InputError(file.string() + " is damaged: " + error.what() + "; delete it");
}

std::optional<fs::path> RunMover::carry_out(const Plan& plan) const {
  const fs::path checkpoints = run_folder_ / kCheckpointsFolder;
  const fs::path previous = run_folder_ / previous_name(plan.number);
  std::optional<fs::path> target;
  if (!plan.entries.files.empty() || !plan.entries.checkpoints.empty()) target = previous;
  for (const std::string& name : plan.entries.copies) copy_file(run_folder_ / name, previous / name);
  if (!move_entries(plan.entries.files, run_folder_, previous))
    Storage::check(EXDEV, "move the run to", previous);
  if (!move_entries(plan.entries.checkpoints, checkpoints, previous / kCheckpointsFolder)) {
    // checkpoints/ leads to another file system, on which they stay.
    storage_.system().remove(previous / kCheckpointsFolder);
    target = checkpoints / previous.filename();
    if (!move_entries(plan.entries.checkpoints, checkpoints, *target))
      Storage::check(EXDEV, "move to", *target);
  }
  storage_.rename(claim_.guarded(unfinished_), finished_);
  return target;
}

void RunMover::copy_file(const fs::path& from, const fs::path& to) const {
  const FileStatus original = storage_.status(from);
  if (original.kind != FileStatus::Kind::File) return;
  storage_.create_folders(to.parent_path());
  const std::string prefix = "." + to.filename().string() + ".partial-";
  for (const std::string& name : storage_.list(to.parent_path())) {
    // Guarded, since this may be the former holder and that the draft of the present one.
    if (name.starts_with(prefix)) storage_.system().remove(claim_.guarded(to.parent_path() / name));
  }
  if (!storage_.exists(to)) {
    const fs::path draft = to.parent_path() / (prefix + unique_name());
    storage_.write(claim_.guarded(draft), storage_.read(from, original.bytes));
    Storage::check(storage_.system().rename(claim_.guarded(draft), to), "write", to);
  }
  storage_.sync_folder(to.parent_path());
}

// Returns false if the two folders are on different file systems.
bool RunMover::move_entries(const std::vector<std::string>& names, const fs::path& from,
                            const fs::path& to) const {
  if (names.empty()) return true;
  storage_.create_folders(to);
  // A predecessor may have created them and not synced.
  storage_.sync_folder(to.parent_path());
  storage_.sync_folder(run_folder_);
  for (const std::string& name : names) {
    if (storage_.exists(to / name)) continue;  // then what has that name in `from` is new
    const int error = storage_.system().rename(claim_.guarded(from / name), to / name);
    if (error == EXDEV) return false;
    if (error != ENOENT) Storage::check(error, "move " + (from / name).string() + " to", to);
  }
  storage_.sync_folder(to);
  storage_.sync_folder(from);
  return true;
}

}  // namespace muster::formats
