find_package(CUDAToolkit 13.0 REQUIRED)
find_path(nccl_include nccl.h REQUIRED)
find_library(nccl_library nccl REQUIRED)

add_library(draftsmith_nccl MODULE nccl.cpp)
target_include_directories(draftsmith_nccl SYSTEM PRIVATE ${nccl_include})
target_link_libraries(draftsmith_nccl PRIVATE ds_ops CUDA::cudart_static ${nccl_library})
