"""The scores of one method, or of several, on a set of pairs."""

import os
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from udclib.atomic import atomic_file, refuse_existing
from udclib.evaluation.tables import TableStyle, as_csv, format_table

HEADINGS = {"psnr": "PSNR (dB)", "ssim": "SSIM", "lpips": "LPIPS", "dists": "DISTS"}
_BEST = {"psnr": max, "ssim": max, "lpips": min, "dists": min}
Scores = dict[str, float]


@dataclass(frozen=True)
class ImageScores:
    """One pair's scores by metric: of the capture as it came, and of the restored image."""

    name: str
    input: Scores
    output: Scores


@dataclass(frozen=True)
class Evaluation:
    """What :func:`evaluate` returns for one method. Print it for the summary.

    ``macs`` is for 1024 x 1024 pixels, and ``seconds`` is the median time to restore an image on
    ``device``. They and ``parameters`` are None where they are unknown, as for a folder of outputs.
    ``notices`` say what must be known to report the scores fairly.
    """

    method: str
    protocol: str
    images: tuple[ImageScores, ...]
    parameters: int | None = None
    macs: int | None = None
    notices: tuple[str, ...] = ()
    seconds: float | None = None
    device: str = "cpu"

    @property
    def mean(self) -> Scores:
        """The restored images' mean score in each metric."""
        return _mean([image.output for image in self.images])

    @property
    def input_mean(self) -> Scores:
        """The same for the captures."""
        return _mean([image.input for image in self.images])

    def facts(self) -> list[str]:
        """The lines that belong under the table of means."""
        return Comparison((self,)).facts()

    def table(self) -> list[list[str]]:
        """The means, sizes and times as text, under a row of headings."""
        return Comparison((self,)).table()

    def paper_table(self, style: TableStyle = "latex", name: str | None = None) -> str:
        """See :meth:`Comparison.paper_table`. ``name`` is what to call the method in its row."""
        rows = self.table()
        rows[-1][0] = name or self.method
        return format_table(rows, self.facts(), style)

    def __str__(self) -> str:
        return self.paper_table("text")

    def write_csv(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a row for each pair, with its scores and the protocol."""
        write_text(path, as_csv(self._pair_rows()), overwrite)

    def _pair_rows(self) -> Iterator[list[str]]:
        yield ["name", *self.mean, *(f"input_{metric}" for metric in self.mean), "protocol"]
        for image in self.images:
            values = (f"{x:.6f}" for x in (*image.output.values(), *image.input.values()))
            yield [image.name, *values, self.protocol]


@dataclass(frozen=True)
class Comparison:
    """What :func:`evaluate` returns for several methods, all scored on the same pairs.

    Index it by a method's name or place to get that :class:`Evaluation`. Print it for the table.
    """

    evaluations: tuple[Evaluation, ...]

    def __len__(self) -> int:
        return len(self.evaluations)

    def __getitem__(self, key: int | str) -> Evaluation:
        if isinstance(key, str):
            return {one.method: one for one in self.evaluations}[key]
        return self.evaluations[key]

    def __iter__(self) -> Iterator[Evaluation]:
        return iter(self.evaluations)

    def facts(self) -> list[str]:
        """The lines that belong under the table of means."""
        count, costs = len(self[0].images), []
        lines = [f"Mean of {count} pair{'s' * (count != 1)}. Protocol {self[0].protocol}."]
        if any(one.macs for one in self):
            costs.append("GMACs are the network's at 1024 x 1024.")
        if any(one.seconds is not None for one in self):
            costs.append(f"Time is the median for one of these images, on {self[0].device}.")
        lines += [" ".join(costs)] if costs else []
        for notice in dict.fromkeys(notice for one in self for notice in one.notices):
            names = [one.method for one in self if notice in one.notices]
            about = "" if len(names) == len(self) else f" on {', '.join(names)}"
            lines.append(f"Notice{about}: {notice}")
        return lines

    def table(self) -> list[list[str]]:
        """The means, sizes and times as text: the headings, the input, and each method."""
        # Every table has all the columns, so that the rows of several runs can be stacked.
        rows = [
            ["Method", *map(HEADINGS.__getitem__, self[0].mean), "Params (M)", "GMACs", "Time (s)"],
            ["Input", *rounded(self[0].input_mean), "-", "-", "-"],
        ]
        for one in self:
            costs = (one.parameters, 1e6), (one.macs, 1e9), (one.seconds, 1)
            rows.append([one.method, *rounded(one.mean), *(_cost(*cost) for cost in costs)])
        return rows

    def paper_table(self, style: TableStyle = "latex") -> str:
        """The table in ``"latex"``, ``"markdown"``, ``"csv"`` or ``"text"``, with its protocol.

        Among several methods, each metric's best value as printed is bold.
        """
        rows, bold = self.table(), set()
        for column, metric in enumerate(self[0].mean if len(self) > 1 else (), 1):
            values = [float(row[column]) for row in rows[1:]]
            best = _BEST[metric](values)
            bold |= {(row, column) for row, value in enumerate(values, 1) if value == best}
        return format_table(rows, self.facts(), style, bold)

    def __str__(self) -> str:
        return self.paper_table("text")

    def write_csv(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a row for each method and pair, with its scores and the protocol."""
        if len(self) == 1:
            return self[0].write_csv(path, overwrite)
        rows = [["method", *next(self[0]._pair_rows())]]
        rows += ([one.method, *row] for one in self for row in list(one._pair_rows())[1:])
        write_text(path, as_csv(rows), overwrite)


def rounded(scores: Scores) -> list[str]:
    """PSNR to two decimals and the others to four, as papers print them."""
    return [f"{value:.{2 if metric == 'psnr' else 4}f}" for metric, value in scores.items()]


def write_text(path: str | os.PathLike[str], text: str, overwrite: bool) -> None:
    """Write UTF-8. A CSV file gets a byte-order mark, without which spreadsheets misread it."""
    refuse_existing(path, overwrite)
    encoding = "utf-8" if Path(path).suffix.lower() in (".md", ".tex") else "utf-8-sig"
    with atomic_file(path) as draft:
        draft.write_text(text.rstrip("\n") + "\n", encoding, errors="replace")


def _mean(scores: Sequence[Scores]) -> Scores:
    return {metric: statistics.fmean(one[metric] for one in scores) for metric in scores[0]}


def _cost(amount: float | None, unit: float) -> str:
    """Two decimals, or two digits for a value that those would print as nothing."""
    if not amount:
        return "-"
    value = amount / unit
    return f"{value:.2f}" if value >= 0.1 else f"{float(f'{value:.2g}'):.8f}".rstrip("0")
