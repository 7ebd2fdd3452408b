"""``udclib demo``."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: udclib-demo.png")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace the file.")] = False,
) -> None:
    """Restore a simulated capture into a before-and-after picture."""
    from udclib.atomic import check_writable
    from udclib.demo import MODEL, make_demo, unused_name

    output = output or unused_name()
    check_writable(output, overwrite)
    before, after = make_demo(output, overwrite)
    print(f"Wrote {output}. Its capture is simulated, not real.")
    print(f"{MODEL} took it from {before:.1f} dB to {after:.1f} dB.")
    print("For a photo of your own: udclib restore selfie.jpg")
