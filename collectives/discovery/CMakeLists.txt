find_package(PkgConfig REQUIRED)
pkg_check_modules(PMIX pmix>=4.2)

muster_library(discovery beacon.cpp search.cpp sockets.cpp whereabouts.cpp)
target_link_libraries(muster_discovery PUBLIC muster::cluster muster::os PRIVATE Threads::Threads ${CMAKE_DL_LIBS})

# Only its headers are needed here: libpmix is opened at run time.
if(PMIX_FOUND)
  target_sources(muster_discovery PRIVATE pmix_client.cpp)
  target_include_directories(muster_discovery SYSTEM PRIVATE ${PMIX_INCLUDE_DIRS})
else()
  message(NOTICE "libpmix 4.2 or later was not found, so across hosts a program under mpirun will need MASTER_ADDR.")
  target_sources(muster_discovery PRIVATE no_pmix_client.cpp)
endif()
