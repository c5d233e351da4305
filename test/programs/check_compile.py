#!/usr/bin/env python3
"""check_compile.py CHECK COMPILER: compiles as a user would, from the top of the source tree.

example-O0, example-O2: the first example builds without warnings and prints its squares.
misuse: each mistake in misuse.cpp is refused with its message, and each fix builds and runs.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

MISUSE = Path(__file__).with_name("misuse.cpp")
MISTAKE = re.compile(r"^#ifdef (\w+)\n *// Refused( by GCC 12)?: (.*)", re.MULTILINE)
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Werror", "-Iinclude", "-pthread"]


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def package_flags(kind: str) -> list[str]:
    return output_of("pkg-config", kind, "liburing", "fmt").split()


def build_and_run(compiler: list[str], source: Path, wanted: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        program = Path(directory) / source.stem
        output_of(*compiler, source, "-o", program, *package_flags("--libs"))
        if (got := output_of(program)) != wanted:
            sys.exit(f"{source} printed {got!r}, not {wanted!r}")


def diagnostics(output: str) -> str:
    """The compiler's own words, without the lines of source that it quotes."""
    return "\n".join(re.findall(r": (?:error|note): (.*)", output))


def check_misuse(compiler: list[str]) -> None:
    macros = output_of(*compiler, "-dM", "-E", "-xc++", "include/goro/base/config.hpp", "-w")
    is_gcc_12 = "#define GORO_GCC_12 1" in macros
    source = MISUSE.read_text()
    mistakes = MISTAKE.findall(source)
    if len(mistakes) != source.count("\n#ifdef "):
        sys.exit(f"an #ifdef in {MISUSE} lacks its '// Refused' comment")

    # Where the compiler has no such bug, the form must simply work.
    harmless = [name for name, only_gcc_12, _ in mistakes if only_gcc_12 and not is_gcc_12]
    build_and_run([*compiler, *(f"-D{name}" for name in harmless)], MISUSE, "all is well\n")

    for name, _, message in mistakes:
        if name in harmless:
            continue
        command = [*compiler, "-fsyntax-only", f"-D{name}", str(MISUSE)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode == 0 or message not in diagnostics(done.stderr):
            sys.exit(f"{name} should be refused with {message!r}, but got\n{done.stderr}")


def main(check: str, compiler_path: str) -> None:
    compiler = [compiler_path, *FLAGS, *package_flags("--cflags")]
    if check == "misuse":
        check_misuse(compiler)
    else:
        level = check.removeprefix("example")
        build_and_run([*compiler, level], Path("samples/squares.cpp"), "1\n4\n9\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
