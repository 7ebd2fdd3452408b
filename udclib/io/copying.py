"""Copying a photo that is left as it is, since encoding it again would change its pixels."""

import os
from pathlib import Path

from udclib.atomic import atomic_file, refuse_existing
from udclib.errors import UDCError
from udclib.io.formats import FORMATS, sniff
from udclib.io.reading import naming_errors
from udclib.io.tagging import tell_left_out


def copy_image(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    strip_private: bool = False,
    overwrite: bool = False,
) -> None:
    """Copy a photo's file atomically, with its compressed pixels as they are.

    :param strip_private: Leave out what :func:`without_private` does, and all parts that cannot
        be searched for it, such as a motion photo's video.
    """
    refuse_existing(target, overwrite)
    left_out: tuple[str, ...] = ()
    with naming_errors(source := Path(source)):
        data = source.read_bytes()
        if strip_private:
            format = FORMATS.get(sniff(source) or "")
            if format is None or format.strip is None:
                raise UDCError("Its format cannot be stripped as it is. Use write_image.")
            data, left_out = format.strip(data)
    with atomic_file(target) as draft:
        draft.write_bytes(data)
    tell_left_out(target, left_out)
