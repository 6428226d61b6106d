"""Parsers for the supported file formats."""
