"""Training the recogniser behind ``restore(image)``: ``python -m udclib.training.recognition``."""
