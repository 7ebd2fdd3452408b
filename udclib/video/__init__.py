"""Video files: reading, colour, writing, and what keeps restored frames steady."""
