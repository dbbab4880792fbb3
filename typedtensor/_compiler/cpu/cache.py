"""The folder of built libraries: private, bounded, and safe to share between processes."""

from __future__ import annotations

import atexit
import contextlib
import hashlib
import os
import shutil
import tempfile
import time
import warnings
from functools import cache
from pathlib import Path
from typing import Final

LIMIT_BYTES: Final = 256 << 20
_ABANDONED_AFTER: Final = 24 * 3600  # seconds


def folder() -> Path:
    """`$TYPEDTENSOR_CACHE` or the user's cache, unless others could put code in it."""
    from platformdirs import user_cache_dir

    path = Path(os.environ.get("TYPEDTENSOR_CACHE") or user_cache_dir("typedtensor")) / "kernels"
    try:
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        status = path.stat()
        if status.st_uid != os.getuid() or status.st_mode & 0o022:
            raise PermissionError("another user can write to it")
        if not os.access(path, os.W_OK):
            raise PermissionError("it is read-only")
    except OSError as error:
        return _stand_in(path, str(error))
    return path


@cache
def _stand_in(path: Path, why: str) -> Path:
    warnings.warn(
        f"compiled code cannot be kept in {path} ({why}), so each process builds it anew; "
        "set TYPEDTENSOR_CACHE to a folder of your own",
        RuntimeWarning,
        stacklevel=2,
    )
    temporary, owner = tempfile.mkdtemp(prefix="typedtensor-"), os.getpid()

    @atexit.register
    def remove() -> None:
        if os.getpid() == owner:  # and not a forked child
            shutil.rmtree(temporary, ignore_errors=True)

    return Path(temporary)


def _name(key: str, library: bytes) -> str:
    return f"{key}-{hashlib.sha256(library).hexdigest()[:32]}.so"


def fetch(where: Path, key: str) -> bytes | None:
    """The library kept under `key`. One that does not match the digest in its name is removed."""
    for path in where.glob(f"{key}-*.so"):
        with contextlib.suppress(OSError):
            library = path.read_bytes()
            if path.name == _name(key, library):
                os.utime(path)
                return library
            path.unlink()
    return None


def keep(where: Path, key: str, built: Path) -> None:
    """Move a library in, and remove the least recently used ones that are over the limit."""
    with contextlib.suppress(OSError):  # Another process may be tidying too.
        built.replace(where / _name(key, built.read_bytes()))
        total = 0
        for path in sorted(where.glob("*.so"), key=lambda path: -path.stat().st_mtime):
            total += path.stat().st_size
            if total > LIMIT_BYTES:
                path.unlink()
        for path in where.glob("build-*"):
            if time.time() - path.stat().st_mtime > _ABANDONED_AFTER:
                shutil.rmtree(path)
