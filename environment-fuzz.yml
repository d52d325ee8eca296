# Added to environment.yml for `make fuzz`, since libFuzzer comes with Clang.
channels:
  - conda-forge
dependencies:
  - clangxx=22
  - compiler-rt=22
  - llvm-openmp
