# Finds LibTorch under LIBTORCH (a CMake or environment variable), in the project's .venv, or in the usual
# places, and defines LibTorch::cpu, and LibTorch::cuda if it has CUDA and the headers are there.
# LibTorch's own TorchConfig.cmake is no use here: that of the CUDA wheel
# fails where no CUDA toolkit is installed, and it links libtorch_cuda into every program.
if(NOT DEFINED LIBTORCH)
  set(LIBTORCH "$ENV{LIBTORCH}" CACHE PATH "The folder that holds LibTorch's include/ and lib/")
endif()
if(LIBTORCH)
  set(search PATHS "${LIBTORCH}" NO_DEFAULT_PATH)
else()
  file(GLOB wheel "${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages/torch")
  set(search HINTS ${wheel})
endif()

# Nothing is cached, so that a change of LIBTORCH takes effect.
find_path(LibTorch_INCLUDE_DIR torch/csrc/api/include/torch/torch.h ${search} PATH_SUFFIXES include NO_CACHE)
find_library(LibTorch_CPU_LIBRARY torch_cpu ${search} PATH_SUFFIXES lib NO_CACHE)
find_library(LibTorch_C10_LIBRARY c10 ${search} PATH_SUFFIXES lib NO_CACHE)

foreach(header headeronly/version.h csrc/api/include/torch/version.h)
  if(NOT LibTorch_VERSION AND EXISTS "${LibTorch_INCLUDE_DIR}/torch/${header}")
    file(STRINGS "${LibTorch_INCLUDE_DIR}/torch/${header}" lines REGEX "define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
    string(REGEX MATCHALL "[0-9]+" numbers "${lines}")
    list(JOIN numbers . LibTorch_VERSION)
  endif()
endforeach()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(LibTorch
  REQUIRED_VARS LibTorch_CPU_LIBRARY LibTorch_C10_LIBRARY LibTorch_INCLUDE_DIR
  VERSION_VAR LibTorch_VERSION
  REASON_FAILURE_MESSAGE "Set LIBTORCH (now '${LIBTORCH}') to the folder that holds LibTorch's include/ and lib/.")

if(LibTorch_FOUND AND NOT TARGET LibTorch::cpu)
  add_library(LibTorch::cpu INTERFACE IMPORTED GLOBAL)
  target_include_directories(LibTorch::cpu INTERFACE
    "${LibTorch_INCLUDE_DIR}" "${LibTorch_INCLUDE_DIR}/torch/csrc/api/include")
  target_link_libraries(LibTorch::cpu INTERFACE "${LibTorch_CPU_LIBRARY}" "${LibTorch_C10_LIBRARY}")
  # conda's LibTorch needs the newer C++ library beside it, which is also the one that a program will load.
  cmake_path(REPLACE_FILENAME LibTorch_CPU_LIBRARY libstdc++.so.6 OUTPUT_VARIABLE own_standard_library)
  if(EXISTS "${own_standard_library}")
    target_link_libraries(LibTorch::cpu INTERFACE "${own_standard_library}")
  endif()
  # Clang 18 and later mangle some of LibTorch's templates differently from the g++ that built it.
  target_compile_options(LibTorch::cpu INTERFACE
    $<$<AND:$<CXX_COMPILER_ID:Clang>,$<VERSION_GREATER_EQUAL:$<CXX_COMPILER_VERSION>,18>>:-fclang-abi-compat=17>)
endif()

# CUDA's and NCCL's headers are in the wheels beside the torch wheel, or in a toolkit. No CUDA compiler is needed.
find_library(LibTorch_CUDA_LIBRARY torch_cuda ${search} PATH_SUFFIXES lib NO_CACHE)
find_library(LibTorch_C10_CUDA_LIBRARY c10_cuda ${search} PATH_SUFFIXES lib NO_CACHE)
if(LibTorch_FOUND AND LibTorch_CUDA_LIBRARY AND NOT TARGET LibTorch::cuda)
  file(GLOB folders "${LibTorch_INCLUDE_DIR}/../../nvidia/*/include")
  set(includes "")
  foreach(header cuda_runtime.h crt/host_config.h nv/target cublas_v2.h cusparse.h cusolverDn.h nccl.h)
    unset(folder)
    find_path(folder ${header} HINTS ${folders} "$ENV{CUDA_HOME}/include" PATHS /usr/local/cuda/include
      PATH_SUFFIXES cccl NO_CACHE)
    if(NOT folder)
      message(WARNING "LibTorch has CUDA, but there is no ${header}, so Muster will not use GPUs. Set CUDA_HOME.")
      return()
    endif()
    list(APPEND includes "${folder}")
  endforeach()
  add_library(LibTorch::cuda INTERFACE IMPORTED GLOBAL)
  target_include_directories(LibTorch::cuda INTERFACE ${includes})
  target_link_libraries(LibTorch::cuda INTERFACE
    LibTorch::cpu "${LibTorch_CUDA_LIBRARY}" "${LibTorch_C10_CUDA_LIBRARY}")
endif()
