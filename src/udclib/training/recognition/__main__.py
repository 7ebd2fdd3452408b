"""``python -m udclib.training.recognition DATA OUTPUT --minutes N``."""

import typer

from udclib.training.recognition.run import train_recogniser

typer.run(train_recogniser)
