#include <muster/long_task.h>

#include "cluster/vital_signs.h"

namespace muster {

LongTask::LongTask() : phase_(std::make_shared<cluster::InPhase>(cluster::Phase::Busy)) { heartbeat(); }

void heartbeat() { cluster::progress(); }

}  // namespace muster
