# LibTorch's headers are most of the build time: 47 CPU seconds for a small file with g++ 12. Clang reads them
# from a precompiled header, templates included, in 4. g++ gains little from that, so it gets unity builds.
find_package(LibTorch 2.10 REQUIRED)
if(LibTorch_VERSION VERSION_GREATER_EQUAL 2.15)
  message(WARNING "LibTorch ${LibTorch_VERSION} is newer than any that Muster has been tested with.")
endif()

function(muster_precompile target)
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/torch_header.cpp" CONTENT "")
  add_library(${target} OBJECT EXCLUDE_FROM_ALL "${PROJECT_BINARY_DIR}/torch_header.cpp")
  target_link_libraries(${target} PRIVATE LibTorch::cpu)
  target_precompile_headers(${target} PRIVATE ${ARGN})
  target_compile_options(${target} PRIVATE "SHELL:-Xclang -fno-pch-timestamp") # for ccache
endfunction()

# Most of those 4 seconds go to the virtual functions of torch::nn's layers, which every file instantiates anew.
# Without them it is 1.
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  muster_precompile(muster_torch_header <torch/torch.h>)
  muster_precompile(muster_torch_core_header
    <ATen/ATen.h> <torch/csrc/jit/api/module.h> <torch/nn/module.h> <torch/optim/optimizer.h>)
endif()

# muster_uses_torch(TARGET [CORE]) links a target to LibTorch, and compiles it in the fastest way. CORE is for
# one that does not include <torch/torch.h>.
function(muster_uses_torch target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "CORE" "" "")
  target_link_libraries(${target} PUBLIC LibTorch::cpu)
  if(TARGET muster_torch_header)
    if(arg_CORE)
      target_precompile_headers(${target} REUSE_FROM muster_torch_core_header)
    else()
      target_precompile_headers(${target} REUSE_FROM muster_torch_header)
    endif()
    # A program's default, -fPIE, would not match the header's -fPIC.
    target_compile_options(${target} PRIVATE -fPIC)
    set_target_properties(${target} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
  else()
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
  endif()
endfunction()
