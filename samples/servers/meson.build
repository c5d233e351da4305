# Named from the folder above, which builds them.
server_files = ['servers/chat_server.cpp', 'servers/kv_server.cpp', 'servers/tcp_proxy.cpp']

# Debian 12 has llhttp only as C source, in the package node-llhttp.
llhttp_source = '/usr/share/llhttp'
llhttp_dep = dependency(
  'libllhttp',
  method: 'pkg-config',
  include_type: 'system',
  required: get_option('tests').enabled() and not fs.is_dir(llhttp_source),
)
if not llhttp_dep.found() and fs.is_dir(llhttp_source) and add_languages('c', native: false)
  llhttp_headers = ['-isystem', '/usr/share/include/llhttp']
  llhttp_dep = declare_dependency(
    compile_args: llhttp_headers,
    link_with: static_library(
      'llhttp',
      [llhttp_source / 'api.c', llhttp_source / 'http.c', llhttp_source / 'llhttp.c'],
      c_args: llhttp_headers + [
        '-DLLHTTP_STRICT_MODE=1',  # Or version 8 takes a lone CR for the end of a header.
        '-fno-sanitize=all',  # The C compiler may be of another make than the linker's runtime.
        '-w',
      ],
      build_by_default: false,
    ),
  )
endif

http_deps = []
if llhttp_dep.found() and openssl_dep.found()
  server_files += 'servers/http_server.cpp'
  http_deps += [llhttp_dep, openssl_dep]
endif
