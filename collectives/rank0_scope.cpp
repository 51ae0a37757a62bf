#include "collectives/rank0_scope.h"

#include <string>

#include <muster/error.h>

namespace muster::collectives {
namespace {

thread_local int rank0_depth = 0;

}  // namespace

Rank0Scope::Rank0Scope() { ++rank0_depth; }

Rank0Scope::~Rank0Scope() { --rank0_depth; }

void Rank0Scope::refuse(std::string_view what) {
  if (rank0_depth == 0) return;
  throw Error(std::string(what) +
              " needs all ranks, but this code runs on rank 0 alone; use on() in place of on_rank0()");
}

}  // namespace muster::collectives
