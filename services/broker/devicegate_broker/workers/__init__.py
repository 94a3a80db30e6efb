"""The kinds of worker, behind one interface."""
