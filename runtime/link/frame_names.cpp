#include <cxxabi.h>
#include <dlfcn.h>
#include <link.h>

#include <array>
#include <charconv>
#include <cstdlib>
#include <memory>

#include "runtime/link/stack_text.h"

#ifdef MUSTER_HAS_LIBBACKTRACE
#include <backtrace.h>
#endif

namespace muster::link {
namespace {

// What is known of a function at an address. Any part may be missing.
struct Origin {
  const char* function = nullptr;
  const char* file = nullptr;
  int line = 0;
};

// The functions that were inlined at `address`, innermost first, and last the one that holds them.
std::vector<Origin> origins_of([[maybe_unused]] std::uintptr_t address) {
  std::vector<Origin> origins;
#ifdef MUSTER_HAS_LIBBACKTRACE
  const auto ignore = [](void*, const char*, int) {};
  static backtrace_state* const state = backtrace_create_state(nullptr, /*threaded=*/0, ignore, nullptr);
  if (!state) return {Origin{}};
  const auto add = [](void* list, std::uintptr_t, const char* file, int line, const char* function) {
    static_cast<std::vector<Origin>*>(list)->push_back({function, file, line});
    return 0;
  };
  backtrace_pcinfo(state, address, add, ignore, &origins);
  if (origins.empty()) origins.emplace_back();
  // Debug info has no full name for a local function, but the symbol table has.
  const auto rename = [](void* origin, std::uintptr_t, const char* symbol, std::uintptr_t, std::uintptr_t) {
    if (symbol) static_cast<Origin*>(origin)->function = symbol;
  };
  backtrace_syminfo(state, address, rename, ignore, &origins.back());
#else
  origins.emplace_back();
#endif
  return origins;
}

std::string demangled(const char* symbol) {
  if (!std::string_view(symbol).starts_with("_Z")) return symbol;  // "f" would come out as "float"
  const std::unique_ptr<char, void (*)(void*)> name(abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr),
                                                    std::free);
  return name ? name.get() : symbol;
}

std::string file_name(std::string_view path) {
  return std::string(path.substr(path.rfind('/') + 1));  // npos + 1 is 0
}

std::string hexadecimal(std::uintptr_t number) {
  std::array<char, 16> digits{};
  return "0x" + std::string(digits.data(), std::to_chars(digits.begin(), digits.end(), number, 16).ptr);
}

// Without a line, this gives the file and the offset that addr2line takes.
std::string describe(Origin origin, void* address) {
  if (origin.function && origin.file && origin.line > 0) {
    return shorten_name(demangled(origin.function)) + " at " + file_name(origin.file) + ":" +
           std::to_string(origin.line);
  }
  const auto number = reinterpret_cast<std::uintptr_t>(address);
  Dl_info exported{};
  void* module = nullptr;
  if (::dladdr1(address, &exported, &module, RTLD_DL_LINKMAP) == 0) return hexadecimal(number);
  if (!origin.function) origin.function = exported.dli_sname;
  return (origin.function ? shorten_name(demangled(origin.function)) : "??") + " in " +
         file_name(exported.dli_fname) + "+" + hexadecimal(number - static_cast<link_map*>(module)->l_addr);
}

bool is_in_standard_header(const Origin& origin) {
  return origin.file != nullptr &&
         std::string_view(origin.file).find("/include/c++/") != std::string_view::npos;
}

}  // namespace

std::vector<std::string> name_frames(std::span<void* const> addresses) {
  std::vector<std::string> frames;
  for (void* address : addresses) {
    const std::vector<Origin> origins = origins_of(reinterpret_cast<std::uintptr_t>(address));
    for (const Origin& origin : origins) {
      const bool inlined = &origin != &origins.back();
      if (!inlined || !is_in_standard_header(origin)) frames.push_back(describe(origin, address));
    }
    if (origins.back().function && origins.back().function == std::string_view("main")) break;
  }
  return frames;
}

}  // namespace muster::link
