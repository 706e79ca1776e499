"""The cache's size limit and `racetrace cache`, with real processes that share a temporary cache."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import pytest

from harness import racetrace
from racetrace_trace.system.cache import cache_root, digest

USER = """
import os, sys
from racetrace_trace.system.cache import cache_entry, digest, holds_build, store_build
paths = [cache_entry("builds", digest(name)) / name for name in sys.argv[1:]]
for path in paths:
    if not holds_build(path):
        store_build(path, os.urandom(1 << 20))
print("ready", flush=True)
sys.stdin.read()
sys.exit(not all(map(holds_build, paths)))
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """It has room for three entries."""
    monkeypatch.setenv("RACETRACE_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("RACETRACE_CACHE_SIZE", "3.7 MB")
    return tmp_path / "cache"


def start(*names):
    return subprocess.Popen([sys.executable, "-c", USER, *names], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


@contextmanager
def using(*names):
    """A process that uses an entry of 1 MiB for each name, and must find them intact at its end."""
    with start(*names) as process:
        assert process.stdout.readline() == b"ready\n"
        yield process
    assert process.returncode <= 0


def use(*names):
    for name in names:
        with using(name):
            pass


def kept(cache):
    return "".join(sorted(path.name for path in cache.glob("builds/*/?")))


def test_the_least_recently_used_entry_goes_first(cache):
    use("a", "b", "c", "a")
    assert kept(cache) == "abc"
    use("d")
    assert kept(cache) == "acd"


def test_a_lower_limit_holds_from_the_next_run(cache, monkeypatch):
    use("a", "b", "c")
    monkeypatch.setenv("RACETRACE_CACHE_SIZE", "1500k")
    use("b")
    assert kept(cache) == "b"


def test_an_entry_in_use_survives_eviction_and_clearing_until_its_run_is_gone(cache):
    use("a")
    with using("a") as process:
        use("b", "c", "d")
        assert kept(cache) == "acd"
        assert "kept 1.0 MiB that other runs are using" in racetrace("cache", "clear").stdout
        assert kept(cache) == "a"
        process.kill()
    assert racetrace("cache", "--clear").stdout == f"removed 1.0 MiB from {cache}\n"
    assert not list(cache.glob("builds/*"))


def test_what_killed_runs_wrote_is_counted_a_day_later(cache):
    with using(*"abcde") as process:
        process.kill()
    os.utime(cache / ".racetrace-index/locks", (0, 0))
    use("a")
    assert (len(kept(cache)), "a" in kept(cache)) == (3, True)


def test_runs_that_all_evict_lose_nothing_that_they_use(cache, monkeypatch):
    monkeypatch.setenv("RACETRACE_CACHE_SIZE", "1K")
    runs = [start(*names) for names in ["ab", "bc", "ca"] * 3]
    for run in runs:
        run.stdin.close()
    assert [(run.stdout.read(), run.wait()) for run in runs] == [(b"ready\n", 0)] * len(runs)
    use("a")
    assert kept(cache) == ""


def test_files_of_the_user_in_the_cache_folder_are_never_removed(cache):
    names = ["notes.txt", "builds/notes.txt", f"builds/{digest('mine')}/app", f"reports/{digest('mine')}.json"]
    for name in names:
        (cache / name).parent.mkdir(parents=True, exist_ok=True)
        (cache / name).write_bytes(bytes(4 << 20))
    use("a", "b", "c", "d")
    assert racetrace("cache").stdout.split() == f"folder {cache} builds 3.0 MiB total 3.0 MiB limit 3.7 MiB".split()
    assert racetrace("cache", "clear").returncode == 0
    assert (kept(cache), [name for name in names if (cache / name).exists()]) == ("", names)


def test_looking_makes_no_cache_and_a_wrong_limit_is_named(cache):
    assert [racetrace("cache", action).returncode for action in ("show", "clear", "empty")] == [0, 0, 2]
    assert not cache.exists()
    wrong = racetrace("analyze", "my.trace", RACETRACE_CACHE_SIZE="lots")
    assert (wrong.returncode, "RACETRACE_CACHE_SIZE lots is not a size" in wrong.stderr) == (2, True)


def test_a_traced_program_that_clears_the_cache_still_finds_its_libraries(shop, monkeypatch):
    launch = "import ctypes, sys; sys.exit(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    shop.collect("true")
    shutil.copytree(cache_root() / "native", "cache/native", ignore=shutil.ignore_patterns(".partial-*"))
    monkeypatch.setenv("RACETRACE_CACHE_DIR", str(shop.folder / "cache"))
    script = f'"$0" -m racetrace cache clear && "$0" -c "{launch}"'
    result = racetrace("collect", "-o", "my.trace", "sh", "-c", script, sys.executable)
    assert (result.returncode, "other runs are using" in result.stdout) == (0, True), result
