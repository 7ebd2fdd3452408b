"""Video files: reading, colour, writing, and what keeps restored frames steady.

Only `udclib.video.containers` can be imported without PyAV.
"""
