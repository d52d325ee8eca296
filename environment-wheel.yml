# The tools of `make wheel`.
channels:
  - conda-forge
dependencies:
  - python>=3.11
  - hatchling
