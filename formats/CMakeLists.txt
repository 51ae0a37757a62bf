find_package(nlohmann_json 3.11 REQUIRED)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

muster_library(formats checkpoint_folder.cpp files.cpp manifest.cpp metrics_file.cpp safetensors.cpp)
target_include_directories(muster_formats SYSTEM PRIVATE "${XXHASH_INCLUDE_DIR}")
target_link_libraries(muster_formats PUBLIC muster::cluster muster::os PRIVATE nlohmann_json::nlohmann_json)
