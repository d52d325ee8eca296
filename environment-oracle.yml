# The programs that `make conformance` checks against. The Makefile adds transformers, dflash and trl from PyPI.
channels:
  - conda-forge
dependencies:
  - python=3.12
  - pytorch-cpu
  - numpy
  - pip
  - pytest
