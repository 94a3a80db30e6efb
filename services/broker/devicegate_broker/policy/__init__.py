"""Callers do not choose what a worker connects to, reads or runs."""
