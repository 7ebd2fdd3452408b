"""The options that describe bare mosaics and dumps, for every command that reads them."""

from typing import Annotated, Any

from typer import Option

from udclib.errors import UDCError

BayerOrder = Annotated[str | None, Option(help="A mosaic's Bayer order, such as RGGB; or grey.")]
BlackLevel = Annotated[str | None, Option(metavar="N[,N,N,N]", help="A mosaic's black, in counts.")]
WhiteLevel = Annotated[float | None, Option(help="A mosaic's count at saturation.")]
Size = Annotated[str | None, Option(metavar="WxH", help="Of a headerless dump.")]
BitDepth = Annotated[int | None, Option(help="The sensor's, for a dump or mosaic.")]
Packing = Annotated[str | None, Option(help="Of a dump: uint8, uint16 or mipi.")]
WhiteBalance = Annotated[str | None, Option(metavar="R,G,B|auto", help="Gains for raw input.")]


def raw_options(
    cfa: str | None,
    black_level: str | None,
    white_level: float | None,
    size: str | None,
    bit_depth: int | None,
    packing: str | None,
    white_balance: str | None,
) -> dict[str, Any]:
    """The options as `udclib.io.read_image` takes them."""
    levels = {"black_level": numbers(black_level, "--black-level"), "white_level": white_level}
    dump = {"size": size, "bit_depth": bit_depth, "packing": packing}
    gains = white_balance if white_balance == "auto" else numbers(white_balance, "--white-balance")
    return {"cfa": cfa, **levels, **dump, "white_balance": gains}


def numbers(text: str | None, option: str) -> list[float] | None:
    """Read a list such as ``2,1,1.6``."""
    try:
        return None if text is None else [float(part) for part in text.replace(",", " ").split()]
    except ValueError as error:
        raise UDCError(f"{option} takes numbers with commas between them, not '{text}'.") from error
