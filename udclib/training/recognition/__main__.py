"""``python -m udclib.training.recognition DATA OUTPUT --minutes N``."""

import typer

from udclib.training.recognition.run import train_recogniser

if __name__ == "__main__":  # worker processes import this module too
    typer.run(train_recogniser)
