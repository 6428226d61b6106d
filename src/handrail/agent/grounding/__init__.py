"""Checks that the dates and amounts in a reply have a source. Start reading at `check.py`."""
