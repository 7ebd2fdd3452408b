"""Figures of merit of panels, and a page that compares them."""
