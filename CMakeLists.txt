# For FetchContent and add_subdirectory. goro is installed, and its tests are built, with Meson.
cmake_minimum_required(VERSION 3.16)
project(goro LANGUAGES CXX)

include(cmake/goro-target.cmake)
goro_add_target("${CMAKE_CURRENT_SOURCE_DIR}/include" GLOBAL)
if(goro_NOT_FOUND_MESSAGE)
  message(FATAL_ERROR "${goro_NOT_FOUND_MESSAGE}")
endif()
