"""Traced and compiled kernels on disk, for the command line."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import jax

folder: Path | None = None


def cache_on_disk(parent: Path) -> None:
    """Keep kernels below `parent`. This changes JAX's settings for the process."""
    global folder
    digest = hashlib.sha256(jax.__version__.encode())
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    folder = parent / digest.hexdigest()[:16]
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def traced(folder: Path, key: str, trace: Callable[[], jax.export.Exported]) -> jax.export.Exported:
    """The kernel that is kept under this key, or else a new trace, which is then kept."""
    # A module's function has another address in each process; a closure has only that.
    key = key if "<locals>" in key else re.sub(r" at 0x\w+", "", key)
    path = folder / f"{hashlib.sha256(key.encode()).hexdigest()[:32]}.traced"
    with suppress(OSError):
        kept = path.read_bytes()
        if hashlib.sha256(kept[32:]).digest() == kept[:32]:
            return jax.export.deserialize(bytearray(kept[32:]))
    serialized = trace().serialize()
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        path.write_bytes(hashlib.sha256(serialized).digest() + serialized)
    # The copy is what later runs will compile, so this run's compilation is stored under its key.
    return jax.export.deserialize(serialized)
