"""The report directory: a page, a transcript, charts, a notebook and claims.json."""
