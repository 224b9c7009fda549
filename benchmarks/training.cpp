#include "benchmark.h"

int main(int argc, char** argv) { return benchmark::run(benchmark::Mode::training, argc, argv); }
