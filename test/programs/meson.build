# Tests of whole programs: the samples, the yardstick, and what compilers make of goro's users.
check_output = find_program('check_output.py')
check_compile = find_program('check_compile.py')
root = meson.project_source_root()

if is_variable('samples')
  foreach file : sample_files + io_sample_files
    foreach suffix, environment : file in io_sample_files ? each_backend : any_backend
      test(
        fs.stem(file) + suffix,
        check_output,
        args: [root / 'samples' / file, samples[file]],
        env: environment,
        workdir: root,
        suite: 'samples',
        timeout: 120,
      )
    endforeach
  endforeach

  check_inspection = find_program('check_inspection.py')
  test('leaks_trace', check_inspection, args: ['trace', samples['leaks.cpp']], suite: 'samples')
  # A sanitizer's shadow memory would make the core file huge.
  if get_option('b_sanitize') == 'none' and find_program('gdb', required: false).found()
    test('leaks_gdb', check_inspection, args: ['gdb', samples['leaks.cpp']], suite: 'samples')
  endif

  foreach file : server_files
    foreach suffix, environment : each_backend
      test(
        fs.stem(file) + suffix,
        find_program('servers/check_@0@.py'.format(fs.stem(file))),
        args: samples[file],
        env: environment + {'PYTHONDONTWRITEBYTECODE': '1'},
        suite: 'servers',
        timeout: 180,
      )
    endforeach
  endforeach
endif

if is_variable('yardstick')
  test('yardstick', find_program('check_yardstick.py'), args: yardstick, suite: 'bench', timeout: 120)
endif

# These call the compilers themselves, so a sanitizer build gains nothing by repeating them.
if get_option('b_sanitize') == 'none'
  foreach name : ['g++', 'clang++-19']
    compiler = find_program(name, required: false)
    if compiler.found()
      foreach check : ['example-O0', 'example-O2', 'misuse']
        test(
          check + '@' + name,
          check_compile,
          args: [check, compiler.full_path()],
          workdir: root,
          suite: 'compile',
          timeout: 240,
        )
      endforeach
    endif
  endforeach

  # The examples use Asio and OpenSSL too.
  can_compile_docs = openssl_dep.found() and cpp.has_header('asio/cancellation_signal.hpp')
  foreach check : can_compile_docs ? ['links', 'names', 'examples'] : ['links', 'names']
    test(
      'docs-' + check,
      find_program('check_docs.py'),
      args: [check, cpp.cmd_array()],
      env: {'PYTHONDONTWRITEBYTECODE': '1'},
      workdir: root,
      suite: 'compile',
      timeout: 240,
    )
  endforeach
endif
