"""Checking an analyst's report: validation, blind recomputation and comparison."""
