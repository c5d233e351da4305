# These call the compiler themselves, so a sanitizer build gains nothing by repeating them.
if get_option('b_sanitize') == 'none'
  foreach check : ['routes', 'guest']
    test(
      check,
      find_program('check_install.py'),
      args: [check, meson.project_version()],
      suite: 'install',
      timeout: 300,
    )
  endforeach
endif
