find_package(cxxopts REQUIRED)

muster_library(plan command_line.cpp plan.cpp spelling.cpp)
# With std::regex, cxxopts takes far longer to compile, and compiles its patterns at every start.
target_compile_definitions(muster_plan PRIVATE CXXOPTS_NO_REGEX MUSTER_VERSION="${PROJECT_VERSION}")
target_link_libraries(muster_plan PUBLIC muster::cluster PRIVATE cxxopts::cxxopts)
