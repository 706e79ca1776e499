"""Runs an executable with the stand-in CUDA libraries preloaded into it and its children."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile

from racetrace_collector.executor.device import Architecture, Device
from racetrace_collector.frontends import reaper
from racetrace_collector.native import plain_folder
from racetrace_collector.options import Options
from racetrace_collector.runtime.fatbin import FAT_SECTIONS, REBUILD_WITH_PTX, embedded_ptx
from racetrace_collector.runtime.libraries import RUNTIME_VERSIONS, closed_libraries, driver_library, runtime_library
from racetrace_collector.runtime.server import GRACE_SECONDS, Server
from racetrace_collector.runtime.state import Runtime
from racetrace_trace.errors import RacetraceError

SIGNALLED = 128


def find_executable(program: str, stand_ins: bool = True) -> Path:
    """Like a shell, except that a file in the current folder needs no `./`."""
    path = Path(shutil.which(program) or program)
    if not path.is_file():
        raise RacetraceError(
            f"{program}: {'is a folder, not a program' if path.is_dir() else 'no such file or command'}"
        )
    if not os.access(path, os.X_OK):
        raise RacetraceError(f"{program} is not executable. PROGRAM is a .cu file, a .ptx file or a command.")
    if stand_ins:
        _check_linkage(program, path)
    return path.absolute()


def _check_linkage(program: str, path: Path) -> None:
    try:
        with path.open("rb") as file:
            elf = ELFFile(file)
            sections = [elf.get_section_by_name(name) for name in FAT_SECTIONS]
            binaries = b"".join(section.data() for section in sections if section)
            dynamic = [section for section in elf.iter_sections() if isinstance(section, DynamicSection)]
            needed = [getattr(tag, "needed", "") for section in dynamic for tag in section.iter_tags("DT_NEEDED")]
    except (ELFError, OSError):
        return  # A script, or something that only the system can judge.
    runtimes = [name for name in needed if name.startswith("libcudart")]
    if binaries and not runtimes:
        raise RacetraceError(
            f"{program} is linked to the static CUDA runtime, which racetrace cannot stand in for. "
            "Rebuild it with `-cudart shared -lineinfo`, or from clean under `racetrace build -- make`."
        )
    if runtimes and runtimes[0] not in [f"libcudart.so.{version}" for version in RUNTIME_VERSIONS]:
        raise RacetraceError(
            f"{program} needs {runtimes[0]}. Rebuild it with CUDA 12 or 13 and `-cudart shared -lineinfo`."
        )
    if binaries and not any(embedded_ptx(binaries)):
        raise RacetraceError(f"{program} was built without PTX, which is what racetrace executes. {REBUILD_WITH_PTX}.")


@contextmanager
def watchdog(mark: str, folder: str) -> Iterator[None]:
    """Cleans up if racetrace is killed. It has a session of its own, so that Ctrl-C does not reach it."""
    command = [sys.executable, "-I", "-S", reaper.__file__, mark, folder]
    quiet = subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=quiet, stderr=quiet, start_new_session=True) as dog:
        try:
            yield
        finally:
            reaper.kill_traced(mark)
            dog.kill()


def prepare(executable: Path, command: Sequence[str], options: Options) -> Callable[[Device], int]:
    libraries = [*map(runtime_library, RUNTIME_VERSIONS), driver_library(), closed_libraries()]

    def run(device: Device) -> int:
        runtime = Runtime(device, Architecture.parse(options.arch or ""))
        with plain_folder() as folder, closing(Server(runtime)) as server:
            for library in libraries:
                Path(folder, library.name).symlink_to(library)
            # LD_LIBRARY_PATH would lose to the program's own DT_RPATH.
            preload = [os.environ.get("LD_PRELOAD", ""), *(f"{folder}/{library.name}" for library in libraries)]
            environment = {**os.environ, "LD_PRELOAD": ":".join(filter(None, preload)), "RACETRACE_SOCKET": server.name}
            output, mark = subprocess.DEVNULL if options.quiet else None, f"RACETRACE_SOCKET={server.name}"
            with watchdog(mark, folder):
                try:
                    child = subprocess.Popen(
                        command, executable=executable, env=environment, stdout=output, stderr=output
                    )
                except OSError as error:
                    raise RacetraceError(f"cannot run {command[0]}: {error.strerror}") from error
                try:
                    device.writer.begin()
                    server.serve(child, lambda: reaper.traced_processes(mark))
                    if reaper.traced_processes(mark):
                        device.writer.add_gap(
                            f"the program left processes running, which were killed after {GRACE_SECONDS:g} seconds"
                        )
                finally:
                    child.kill()
                    status = child.wait()
        return SIGNALLED - status if status < 0 else status

    return run
