# The programs that `make conformance` checks against. The Makefile adds others from PyPI.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu
  - numpy
  - pip
  - pytest
