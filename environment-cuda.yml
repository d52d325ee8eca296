# Added to environment.yml for a build with the CUDA back end.
channels:
  - conda-forge
dependencies:
  # Unpinned, the solver takes a CUDA newer than common drivers.
  - cuda-version=13.0
  - cuda-nvcc
  - cuda-cudart-static
  - cuda-cuobjdump
  - cuda-nvdisasm
  - libcublas-dev
  - nccl
