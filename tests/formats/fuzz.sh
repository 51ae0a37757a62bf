#!/bin/bash
# fuzz.sh [SECONDS]: fuzzes the readers of checkpoints with libFuzzer, ASan and UBSan. It needs clang and its
# sanitizer libraries (Debian: libclang-rt-22-dev). The corpus, and an input that fails, stay in build/fuzz/.
set -euo pipefail
cd "$(dirname "$0")/../.."
mkdir -p build/fuzz/corpus
printf '#include "%s"\n' formats/*.cpp os/file_descriptor.cpp cluster/{host_list,rank_environment}.cpp \
  tests/formats/{fuzz_readers,simulated_disk}.cpp >build/fuzz/all.cpp
"${CXX:-clang++-22}" -std=c++20 -O1 -gline-tables-only -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
  -DMUSTER_LIBFUZZER -I. -Icluster/include build/fuzz/all.cpp -o build/fuzz/fuzz_readers
cd build/fuzz
exec ./fuzz_readers -max_total_time="${1:-180}" -malloc_limit_mb=64 -timeout=20 corpus
