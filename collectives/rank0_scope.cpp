#include "collectives/rank0_scope.h"

#include <atomic>
#include <string>

#include <muster/error.h>

namespace muster::collectives {
namespace {

thread_local int rank0_depth = 0;
std::atomic<int> rank0_depth_of_all_threads = 0;

void refuse_at(int depth, std::string_view what) {
  if (depth == 0) return;
  throw Error(std::string(what) +
              " needs all ranks, but this code runs on rank 0 alone; use on() in place of on_rank0()");
}

}  // namespace

Rank0Scope::Rank0Scope() {
  ++rank0_depth;
  ++rank0_depth_of_all_threads;
}

Rank0Scope::~Rank0Scope() {
  --rank0_depth;
  --rank0_depth_of_all_threads;
}

void Rank0Scope::refuse(std::string_view what) { refuse_at(rank0_depth, what); }

void Rank0Scope::refuse_on_any_thread(std::string_view what) { refuse_at(rank0_depth_of_all_threads, what); }

}  // namespace muster::collectives
