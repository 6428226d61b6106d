"""The kernel isolation layers. `jail` applies them in order."""
