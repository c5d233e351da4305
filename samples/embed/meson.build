# Each needs another library, and is left out without it.
wanted = get_option('tests').enabled()
embed_libraries = {
  'embed/curl_multi.cpp': dependency('libcurl', include_type: 'system', required: wanted),
  'embed/libuv_loop.cpp': dependency('libuv', include_type: 'system', required: wanted),
}
# Beast is slow to compile, so the sanitizers get Asio from test/runtime/asio_test.cpp alone.
if get_option('b_sanitize') == 'none'
  embed_libraries += {
    'embed/asio_server.cpp': dependency('boost', include_type: 'system', required: wanted),
  }
endif

foreach file, library : embed_libraries
  if library.found()
    io_sample_files += file
    samples += {
      file: executable(
        fs.stem(file),
        fs.name(file),
        dependencies: [compiled_goro_dep, library],
        override_options: ['optimization=0'],
      ),
    }
  endif
endforeach
