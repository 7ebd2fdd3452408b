"""The scores of one method on a set of pairs, as text and as CSV."""

import csv
import os
import statistics
from dataclasses import dataclass

from udclib.atomic import atomic_file, refuse_existing
from udclib.evaluation.tables import TableStyle, format_table

HEADINGS = {"psnr": "PSNR (dB)", "ssim": "SSIM", "lpips": "LPIPS", "dists": "DISTS"}
Scores = dict[str, float]


@dataclass(frozen=True)
class ImageScores:
    """One pair's scores by metric: of the capture as it came, and of the restored image."""

    name: str
    input: Scores
    output: Scores


@dataclass(frozen=True)
class Evaluation:
    """What :func:`evaluate` returns. Print it for the summary.

    ``macs`` is for 1024 x 1024 pixels. It and ``parameters`` are None where they are unknown, as
    for a folder of outputs. ``notices`` say what must be known to report the scores fairly.
    """

    method: str
    protocol: str
    images: tuple[ImageScores, ...]
    parameters: int | None = None
    macs: int | None = None
    notices: tuple[str, ...] = ()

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
        count = len(self.images)
        lines = [f"Mean of {count} pair{'s' * (count != 1)}. Protocol {self.protocol}."]
        if self.parameters:
            macs = "" if self.macs is None else f", {self.macs / 1e9:.2f} GMACs at 1024 x 1024"
            lines.append(f"{self.parameters:,} parameters{macs}.")
        return lines + [f"Notice: {notice}" for notice in self.notices]

    def table(self) -> list[list[str]]:
        """The means, with a row of headings."""
        return [
            ["", *(HEADINGS[metric] for metric in self.mean)],
            ["Input", *rounded(self.input_mean)],
            ["Restored", *rounded(self.mean)],
        ]

    def paper_table(self, style: TableStyle = "latex", name: str | None = None) -> str:
        """The means and the network's size in ``"latex"`` or ``"markdown"``, with the protocol.

        :param name: What to call the method in its row.
        """
        heading, before, after = self.table()
        heading[0], after[0] = "Method", name or self.method
        # Every table has these columns, so that the rows of several runs can be stacked.
        sizes = (self.parameters, 1e6), (self.macs, 1e9)
        cells = [f"{count / unit:.2f}" if count else "-" for count, unit in sizes]
        rows = [[*heading, "Params (M)", "GMACs"], [*before, "-", "-"], [*after, *cells]]
        return format_table(rows, self.facts(), style)

    def __str__(self) -> str:
        rows = (f"{row[0]:8}" + "".join(f"{cell:>11}" for cell in row[1:]) for row in self.table())
        return "\n".join([self.method, *rows, *self.facts()])

    def write_csv(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a row for each pair, with its scores and the protocol."""
        refuse_existing(path, overwrite)
        metrics = list(self.mean)
        # Spreadsheets need the byte-order mark to read names as UTF-8.
        with (
            atomic_file(path) as draft,
            draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
        ):
            writer = csv.writer(file)
            writer.writerow(["name", *metrics, *(f"input_{name}" for name in metrics), "protocol"])
            for image in self.images:
                values = (f"{x:.6f}" for x in (*image.output.values(), *image.input.values()))
                writer.writerow([_as_text(image.name), *values, _as_text(self.protocol)])


def rounded(scores: Scores) -> list[str]:
    """PSNR to two decimals and the others to four, as papers print them."""
    return [f"{value:.{2 if metric == 'psnr' else 4}f}" for metric, value in scores.items()]


def _mean(scores: list[Scores]) -> Scores:
    return {metric: statistics.fmean(one[metric] for one in scores) for metric in scores[0]}


def _as_text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
