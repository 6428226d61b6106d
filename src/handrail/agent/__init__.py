"""The loop between a model and the gate. Start reading at `Loop.run` in `loop.py`."""
