"""Restoring as users call it: read, convert to the model's domain, run, convert back, write."""

from udclib.pipeline.batch import BatchReport, restore_files
from udclib.pipeline.clips import Frame, restore_frames
from udclib.pipeline.single import restore

__all__ = ["BatchReport", "Frame", "restore", "restore_files", "restore_frames"]
