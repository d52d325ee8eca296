# An installed copy carries every library but the system's own, so that it outlives the checkout and can be moved.
set(library_folder lib/draftsmith)

install(TARGETS draftsmith RUNTIME_DEPENDENCY_SET carried RUNTIME DESTINATION bin)
if(DRAFTSMITH_CUDA)
  install(TARGETS draftsmith_cuda draftsmith_nccl RUNTIME_DEPENDENCY_SET carried LIBRARY DESTINATION ${library_folder})
endif()
if(DRAFTSMITH_PARQUET)
  install(TARGETS draftsmith_parquet RUNTIME_DEPENDENCY_SET carried LIBRARY DESTINATION ${library_folder})
endif()
# MPI must be the cluster's own, to match its launcher and its network.
if(DRAFTSMITH_MPI)
  install(TARGETS draftsmith_mpi LIBRARY DESTINATION ${library_folder})
endif()
install(CODE [[
  if(POLICY CMP0207)
    cmake_policy(SET CMP0207 NEW)
  endif()
]])
install(RUNTIME_DEPENDENCY_SET carried DESTINATION ${library_folder}
        PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|m|dl|rt|pthread|resolv|util|cuda)\\.so")

# conda's compilers add their own folder to the search path, which CMake would leave in.
install(CODE [[
  set(root "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}")
  file(RPATH_SET FILE "${root}/bin/draftsmith" NEW_RPATH "$ORIGIN/../lib/draftsmith")
  file(GLOB modules "${root}/lib/draftsmith/libdraftsmith_*.so")
  foreach(module IN LISTS modules)
    file(RPATH_SET FILE "${module}" NEW_RPATH "$ORIGIN")
  endforeach()
]])

find_file(DRAFTSMITH_CERTIFICATES cacert.pem PATH_SUFFIXES ../ssl)
if(DRAFTSMITH_CERTIFICATES)
  install(FILES ${DRAFTSMITH_CERTIFICATES} DESTINATION ${library_folder})
endif()
install(PROGRAMS helpers/follow_wandb.py DESTINATION bin RENAME draftsmith-wandb)
install(DIRECTORY examples docs DESTINATION share/draftsmith)
install(FILES README.md LICENSE DESTINATION share/draftsmith)

if(DRAFTSMITH_CUDA)
  set(back_end cuda)
else()
  set(back_end cpu)
endif()
set(CPACK_GENERATOR TGZ)
set(CPACK_PACKAGE_FILE_NAME draftsmith-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR}-${back_end})
include(CPack)
