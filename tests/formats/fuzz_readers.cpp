// Part of formats_test, and with -DMUSTER_LIBFUZZER a target for libFuzzer: see fuzz.sh.

#include "tests/formats/fuzz_readers.h"

#include <cstdint>
#include <stdexcept>

#include "formats/files.h"
#include "formats/json_fields.h"
#include "formats/safetensors.h"
#include "tests/formats/sample_runs.h"
#include "tests/formats/simulated_disk.h"

namespace muster::formats {
namespace {

constexpr const char* kWriters = "/run/checkpoints/.writers";

void read_as_safetensors(std::string_view bytes) {
  const std::vector<TensorView> tensors = decode_safetensors(bytes);
  const std::string again = encode_safetensors(tensors);
  if (decode_safetensors(again) != tensors) throw std::logic_error("the tensors have changed");
}

// With the right checksum, or no mutation would get past that.
std::string sealed(std::string_view bytes) {
  Json json = parse_object(bytes, "it");
  json.erase("checksum");
  json["checksum"] = FileDigest::of(json.dump()).xxh3_64;
  return json.dump();
}

void read_as_manifest(std::string_view bytes) {
  SimulatedDisk disk;
  SimulatedDisk::Process process(disk);
  const Storage storage(process);
  storage.write("/manifest.json", sealed(bytes));
  storage.write("/a", "abc");
  const Manifest manifest = find_checkpoint("/", {}, {}, storage).manifest();
  if (decode_manifest(encode_manifest(manifest)) != manifest)
    throw std::logic_error("the manifest has changed");
}

void read_as_records(std::string_view bytes) {
  SimulatedDisk disk;
  SimulatedDisk::Process process(disk);
  const Storage storage(process);
  storage.create_folders(std::string(kWriters) + "/generation-1/work-a");
  for (const char* name : {"/generation-1/holder.json", "/moving.json"}) {
    storage.write(std::string(kWriters) + name, bytes);
  }
  storage.write("/run/a", "");
  storage.write("/outside", "");
  const CheckpointFolder folder("/run", simulated(process, {}));
  if (!storage.exists("/outside")) throw std::logic_error("a file outside the run has moved");
}

}  // namespace

int feed_readers(std::string_view bytes) {
  int accepted = 0;
  for (const auto read : {read_as_safetensors, read_as_manifest, read_as_records}) {
    try {
      read(bytes);
      ++accepted;
    } catch (const InputError& error) {
      if (*error.what() == '\0') throw std::logic_error("an error without a message");
    }
  }
  return accepted;
}

std::vector<std::string> fuzzing_seeds() {
  Json records = Json::parse(Holder{.work = "work-b"}.encode());
  records.update({{"previous", 1}, {"checkpoints", {"step-1"}}, {"files", {"a"}}, {"copies", {"a"}}});
  return {
      encode_safetensors({{"a", "U8", {3}, "abc"}, {"b", "F32", {1, 2}, "12345678"}, {"c", "I64", {0}, ""}}),
      encode_manifest({.step = 12,
                       .conditions = {{"backend", "shm"}},
                       .settings = {{"data", "\xFF"}},
                       .job = attempt_of("a"),
                       .files = {{"a", FileDigest::of("abc")}}}),
      records.dump()};
}

}  // namespace muster::formats

#ifdef MUSTER_LIBFUZZER
// The last argument is the folder of the corpus.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  for (const std::string& seed : muster::formats::fuzzing_seeds()) {
    const std::filesystem::path corpus = (*argv)[*argc - 1];
    if (is_directory(corpus)) muster::formats::write_file(corpus / std::to_string(seed.size()), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  muster::formats::feed_readers({reinterpret_cast<const char*>(data), size});
  return 0;
}
#endif
