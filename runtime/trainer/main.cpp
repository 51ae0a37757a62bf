#include <muster/train_main.h>

int main(int argc, char** argv) { return muster::train_main(argc, argv); }
