# The tools of `make lint` and `make format`.
channels:
  - conda-forge
dependencies:
  - clang-format=22
  - clang-tools=22
  # For the compiler's own headers, which clang-tidy needs.
  - clang-22
  - llvm-openmp
  - ruff
  - mypy
