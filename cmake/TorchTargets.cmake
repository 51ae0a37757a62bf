# LibTorch's headers are most of the build time: 47 CPU seconds for a small file with g++ 12. Clang reads them
# from one precompiled header, templates included, in 4. g++ gains little from that, so it gets unity builds.
find_package(LibTorch 2.10 REQUIRED)
if(LibTorch_VERSION VERSION_GREATER_EQUAL 2.15)
  message(WARNING "LibTorch ${LibTorch_VERSION} is newer than any that Muster has been tested with.")
endif()

if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/torch_header.cpp" CONTENT "")
  add_library(muster_torch_header OBJECT "${PROJECT_BINARY_DIR}/torch_header.cpp")
  target_link_libraries(muster_torch_header PRIVATE LibTorch::cpu)
  target_precompile_headers(muster_torch_header PRIVATE <torch/torch.h>)
  target_compile_options(muster_torch_header PRIVATE "SHELL:-Xclang -fno-pch-timestamp") # for ccache
endif()

# muster_uses_torch(TARGET) links a target to LibTorch, and compiles it in the fastest way.
function(muster_uses_torch target)
  target_link_libraries(${target} PUBLIC LibTorch::cpu)
  if(TARGET muster_torch_header)
    target_precompile_headers(${target} REUSE_FROM muster_torch_header)
    # A program's default, -fPIE, would not match the header's -fPIC.
    target_compile_options(${target} PRIVATE -fPIC)
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  else()
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
  endif()
endfunction()
