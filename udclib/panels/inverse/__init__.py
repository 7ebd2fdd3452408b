"""Undoing a panel: the whole-frame stages that come before a network."""
