muster_library(collectives
  communicator.cpp connector.cpp operation_queue.cpp rank0_scope.cpp rendezvous.cpp store.cpp
  gloo/gloo_backend.cpp
  shm/barrier.cpp shm/handover.cpp shm/reduce.cpp shm/segment.cpp shm/shm_backend.cpp)
muster_uses_torch(muster_collectives)
target_include_directories(muster_collectives SYSTEM BEFORE PRIVATE gloo/declarations)
target_link_libraries(muster_collectives PUBLIC muster::cluster PRIVATE muster::os Threads::Threads)
