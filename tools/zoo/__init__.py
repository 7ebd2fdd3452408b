"""Training, scoring and packaging the zoo: ``python -m tools.zoo``. It is for maintainers."""
