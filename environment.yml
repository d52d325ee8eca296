# Everything a CPU build and its tests need. environment-cuda.yml adds the GPU toolchain.
channels:
  - conda-forge
dependencies:
  - gxx_linux-64=14
  - sysroot_linux-64=2.28
  - cmake>=3.28
  - ninja
  - pkg-config
  - onednn=3.*=omp*
  - nlohmann_json
  - cli11
  - yaml-cpp
  - pcre2-static=10.47
  - libutf8proc
  - libcurl
  - openssl
  - xxhash
  - zlib
  - zstd
  - libiconv
  - libparquet
  # What is built against 4.1 also runs on 5.
  - openmpi=4.1
  - gtest
  - gmock
