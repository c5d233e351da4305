# goro_add_target(INCLUDE_DIRECTORY [GLOBAL]): defines goro::goro, or sets goro_NOT_FOUND_MESSAGE.
function(goro_add_target include_directory)
  if(TARGET goro::goro)
    return()
  endif()
  find_package(Threads QUIET)
  if(NOT TARGET fmt::fmt)
    find_package(fmt 9 QUIET)
  endif()
  find_path(GORO_URING_INCLUDE_DIR liburing.h)
  find_library(GORO_URING_LIBRARY uring)
  if(NOT (Threads_FOUND AND TARGET fmt::fmt AND GORO_URING_INCLUDE_DIR AND GORO_URING_LIBRARY))
    set(goro_NOT_FOUND_MESSAGE
        "goro needs threads, liburing 2.3 and fmt 9 or later (Debian: liburing-dev libfmt-dev)"
        PARENT_SCOPE)
    return()
  endif()

  add_library(goro::goro INTERFACE IMPORTED ${ARGN})
  target_compile_features(goro::goro INTERFACE cxx_std_20)
  target_include_directories(goro::goro INTERFACE "${include_directory}" "${GORO_URING_INCLUDE_DIR}")
  target_link_libraries(goro::goro INTERFACE "${GORO_URING_LIBRARY}" fmt::fmt Threads::Threads)
endfunction()
