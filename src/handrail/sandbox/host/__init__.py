"""The host side of a sandbox. It trusts nothing that a sandbox sends or writes."""
