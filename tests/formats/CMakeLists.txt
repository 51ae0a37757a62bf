muster_test(formats_test
  SOURCES metrics_file_test.cpp safetensors_test.cpp
  LIBRARIES muster::formats)
