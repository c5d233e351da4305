#!/usr/bin/env python3
"""check_install.py CHECK VERSION: uses a copy of this source tree as another project would.

routes: server.cpp is built and run by each way of installing goro.
guest: shared libraries share one runtime, versions stay apart, and macros keep to their prefix.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent
CXX = os.environ.get("CXX", "g++")
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Wconversion", "-Wshadow", "-Werror"]
LIBRARIES = ["-luring", "-lfmt"]


def run(*command: str | Path, **environment: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode != 0:
        sys.exit(f"{command} ended with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def expect(what: str, got: object, wanted: object) -> None:
    if got != wanted:
        sys.exit(f"{what}: got {got!r}, not {wanted!r}")


def make_repository() -> Path:
    """The tree as it is now, committed, since the git routes see only commits."""
    repository = Path("goro").resolve()
    repository.mkdir()
    for name in ("include", "cmake"):
        shutil.copytree(ROOT / name, repository / name)
    for name in ("meson.build", "meson_options.txt", "CMakeLists.txt"):
        shutil.copy(ROOT / name, repository)
    git = ("git", "-C", "goro", "-c", "user.name=test", "-c", "user.email=test@localhost")
    run(*git, "init", "--initial-branch=main")
    run(*git, "add", ".")
    run(*git, "commit", "--no-gpg-sign", "--no-verify", "--message=snapshot")
    return repository


def make_project(name: str, template: str) -> Path:
    project = Path(name)
    shutil.copytree(HERE / template, project)
    shutil.copy(HERE / "server.cpp", project)
    return project


def by_cmake(name: str, *settings: str) -> Path:
    project = make_project(name, "cmake")
    run("cmake", "-G", "Ninja", "-S", project, "-B", project / "build", *settings)
    run("ninja", "-C", project / "build")
    return project / "build/server"


def by_wrap(url: str) -> Path:
    project = make_project("wrap", "meson")
    (project / "subprojects").mkdir()
    (project / "subprojects/goro.wrap").write_text(
        f"[wrap-git]\nurl = {url}\nrevision = main\n\n[provide]\ndependency_names = goro\n"
    )
    run("meson", "setup", "--force-fallback-for=goro", project / "build", project)
    run("ninja", "-C", project / "build")
    return project / "build/server"


def by_hand(name: str, *flags: str) -> Path:
    run(CXX, HERE / "server.cpp", "-o", name, *flags)
    return Path(name)


def install_from_archive(repository: Path, version: str) -> Path:
    run("meson", "setup", "dist", repository)
    run("meson", "dist", "-C", "dist", "--no-tests", "--formats=gztar")
    shutil.unpack_archive(f"dist/meson-dist/goro-{version}.tar.gz")
    prefix = Path("prefix").resolve()
    run("meson", "setup", f"--prefix={prefix}", "install", f"goro-{version}")
    run("meson", "install", "-C", "install")
    expect("what installing compiled", list(Path("install").rglob("*.o")), [])
    return prefix


def check_routes(version: str) -> None:
    repository = make_repository()
    prefix = install_from_archive(repository, version)
    search = f"{prefix}/share/pkgconfig:{os.environ.get('PKG_CONFIG_PATH', '')}"
    flags = run("pkg-config", "--cflags", "--libs", f"goro = {version}", PKG_CONFIG_PATH=search)
    servers = [by_hand("pkg-config", "-std=c++20", *flags.split())]
    moved = prefix.rename(prefix.with_name("moved"))
    servers += [
        by_cmake("package", f"-DCMAKE_PREFIX_PATH={moved}", f"-DGORO_WANTED={version}"),
        by_cmake("fetch", f"-DGORO_URL={repository.as_uri()}"),
        by_wrap(repository.as_uri()),
        by_hand("bare", "-std=c++23", *STRICT, f"-I{repository}/include", *LIBRARIES),
    ]
    major, minor, patch = map(int, version.split("."))
    number = major * 10000 + minor * 100 + patch
    for server in servers:
        expect(str(server), run(server.resolve()), f"goro {version} {number}\n")


def compile_hidden(source: str, include: Path, output: str, *flags: str) -> None:
    common = ["-std=c++20", "-fvisibility=hidden", "-fvisibility-inlines-hidden", *STRICT]
    run(CXX, *common, *flags, f"-I{include}", "-c", HERE / source, "-o", output)


def make_next_version() -> Path:
    include = Path(shutil.copytree(ROOT / "include", "next"))
    header = include / "goro/version.hpp"
    header.write_text(re.sub(r"(#define GORO_VERSION_PATCH) ", r"\1 9", header.read_text()))
    return include


def check_guest() -> None:
    for header in (ROOT / "include").rglob("*.hpp"):
        macros = re.findall(r"^ *# *define +(?!GORO_)(\w+)", header.read_text(), re.MULTILINE)
        expect(f"macros without the prefix in {header}", macros, [])

    compile_hidden("host.cpp", ROOT / "include", "host.o")
    compile_hidden("library.cpp", ROOT / "include", "library.o", "-fPIC")
    compile_hidden("library.cpp", make_next_version(), "next.o", "-fPIC")
    for name, code in {"linked": "library.o", "loaded": "library.o", "next": "next.o"}.items():
        run(CXX, "-shared", code, "-o", f"{name}.so", *LIBRARIES)
    run(CXX, "host.o", "-o", "host", "-rdynamic", "-Wl,--no-as-needed", "./linked.so", *LIBRARIES)
    run(CXX, "host.o", "-o", "secretive", *LIBRARIES)

    both = ("./linked.so", "./loaded.so")
    expect("a pipeline through both", run("./host", "pipe", *both), "sum 20000\n")
    expect("their tasks and errors", run("./host", "await", *both), "closed: true\n" * 2)
    counts = run("./host", "count", *both, "./next.so")
    expect("who sees the runtime", counts, "1 goroutines\n1 goroutines\n0 goroutines\n")

    apart = subprocess.run(["./secretive", "await", "./loaded.so"], capture_output=True, text=True)
    ending = (apart.returncode, "-rdynamic" in apart.stderr)
    expect("a library with a runtime apart", ending, (-signal.SIGABRT, True))


def main(check: str, version: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        if check == "routes":
            check_routes(version)
        else:
            check_guest()


if __name__ == "__main__":
    main(*sys.argv[1:])
