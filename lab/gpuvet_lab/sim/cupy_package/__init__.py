"""The files of a simulated machine's `cupy` package: `cudart.py`, under either `standin.py` or `real.py`.

They are copied into containers, so they import only each other and the standard library.
"""
