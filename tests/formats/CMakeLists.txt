muster_test(formats_test
  SOURCES checkpoint_folder_test.cpp metrics_file_test.cpp safetensors_test.cpp
  LIBRARIES muster::formats)
