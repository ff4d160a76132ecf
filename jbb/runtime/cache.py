"""Compiled kernels on disk, kept between processes without any of JAX's settings."""

import hashlib
import os
import pickle
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jaxlib.xla_client import get_topology_for_devices

from jbb.runtime.digest import of_jaxpr

_MOST_FOLDERS, _MOST_KERNELS, _LONGEST_UNUSED = 4, 500, 30 * 86400
_OWN_FILES = re.compile(r".+(\.kernel|\.traced|-cache|-atime)")  # the last three are release 0.1's


def folder() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(os.environ.get("JBB_CACHE") or Path(home, "jbb"), _installation())


@cache
def _installation() -> str:
    """A name for jbb's source and the versions of the libraries that a kernel is made from."""
    digest = hashlib.sha256(" ".join(map(version, ("jax", "jaxlib", "numpy", "numpyro"))).encode())
    for path in sorted(Path(__file__).parent.parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def _path(key: str) -> Path:
    # Machines may share a home folder, and the topology names the processor's instructions.
    machine = get_topology_for_devices(jax.local_devices()).fingerprint()
    platform = jax.local_devices()[0].client.platform_version
    whole = repr((key, machine, platform, os.environ.get("XLA_FLAGS")))
    return folder() / f"{hashlib.sha256(whole.encode()).hexdigest()[:32]}.kernel"


def compiled(
    function: Callable[..., Any], arguments: list[Any], key: str | None, options: dict
) -> jax.stages.Compiled:
    """The kernel that is kept under this key, or else a new one, which is then kept. Without a key
    it is known by its trace, which saves the compiling but not the tracing."""
    traced = cache(lambda: jax.jit(function).trace(*arguments))
    lowered = cache(lambda: traced().lower())
    # The text has large constants as arguments, without their values.
    path = _path(repr((key or (lowered().as_text(), of_jaxpr(traced().jaxpr)), options)))
    # Whatever is wrong with a kept kernel, or with keeping one, costs only the time to compile it.
    with suppress(Exception):
        kernel = _unpacked(path.read_bytes())
        # One that came from JAX's own cache was serialized without its code, and cannot run.
        jax.block_until_ready(kernel(*arguments))
        with suppress(OSError):
            os.utime(path)
            os.utime(path.parent)
        return kernel
    kernel = lowered().compile(options)
    calls = set(re.findall(r"custom_call @(\w+)", lowered().as_text()))
    if all(name.startswith("lapack_") for name in calls):  # other code may be gone next time
        with suppress(Exception):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            path.write_bytes(_packed(kernel, needs_lapack=bool(calls)))
            _prune(path.parent)
    return kernel


def _packed(kernel: Any, *, needs_lapack: bool) -> bytes:
    ids = [device.id for device in kernel.runtime_executable().local_devices()]
    content = pickle.dumps((serialize(kernel), ids, needs_lapack))
    return hashlib.sha256(content).digest() + content


def _unpacked(packed: bytes) -> jax.stages.Compiled:
    if hashlib.sha256(packed[32:]).digest() != packed[:32]:
        raise ValueError("the kernel is damaged")
    (code, in_tree, out_tree), ids, needs_lapack = pickle.loads(packed[32:])
    if needs_lapack:  # JAX loads it when it lowers a call to it, and without that would crash
        jax.jit(jax.numpy.linalg.cholesky).lower(np.eye(2))
    devices = [device for device in jax.local_devices() if device.id in ids]
    return deserialize_and_load(code, in_tree, out_tree, execution_devices=devices)


def _prune(current: Path) -> None:
    """Delete what has been unused longest. `JBB_CACHE` may name a folder that holds other things
    too, so only files and folders with jbb's kind of name go."""

    def surplus(paths: list[Path], most: int) -> list[Path]:
        used = sorted(((path.stat().st_mtime, path) for path in paths), reverse=True)
        oldest = time.time() - _LONGEST_UNUSED
        return [path for place, (last, path) in enumerate(used) if place >= most or last < oldest]

    for kernel in surplus([*current.glob("*.kernel")], _MOST_KERNELS):
        kernel.unlink()
    for old in surplus([*current.parent.glob("[0-9a-f]" * 16)], _MOST_FOLDERS):
        if old.is_dir() and all(_OWN_FILES.fullmatch(path.name) for path in old.iterdir()):
            for path in old.iterdir():
                path.unlink()
            old.rmdir()
