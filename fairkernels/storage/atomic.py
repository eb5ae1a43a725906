"""Replace a file in one step, so that a kill or a full disk leaves the earlier one whole."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a draft path to write to; it replaces `path` when the block ends without an error.

    The draft lies beside `path` and has its suffix. A symbolic link is followed and an existing
    file keeps its permissions. A device or pipe cannot be replaced, so it is yielded as it is.
    """
    given = Path(path)
    if given.is_dir():
        raise IsADirectoryError(errno.EISDIR, "expected a file name, got a folder", str(given))
    if given.exists() and not given.is_file():
        yield given
        return
    target = given.resolve()
    draft = target.with_name(f".draft-{secrets.token_hex(6)}{given.suffix}")
    try:
        draft.touch(exist_ok=False)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(given.parent)) from None
    try:
        mode = stat.S_IMODE((target if target.exists() else draft).stat().st_mode)
        draft.chmod(0o600)
        yield draft
        _flush(draft)
        draft.chmod(mode)
        draft.replace(target)
        _flush(target.parent)
    finally:
        draft.unlink(missing_ok=True)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
