# One library a folder. A layer may include only the layers that it links.
function(add_layer name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

add_layer(ds_core core nlohmann_json::nlohmann_json Threads::Threads)
target_include_directories(ds_core PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
add_layer(ds_io io ds_core CURL::libcurl)
add_layer(ds_text text ds_io PkgConfig::pcre2 PkgConfig::utf8proc)
add_layer(ds_data data ds_text)
