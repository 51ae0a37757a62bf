add_library(fake_nvml SHARED fake_nvml.cpp)
target_link_libraries(fake_nvml PRIVATE Threads::Threads)
set_target_properties(fake_nvml PROPERTIES
  OUTPUT_NAME nvidia-ml SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/nvml")
