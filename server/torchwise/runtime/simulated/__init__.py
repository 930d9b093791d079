"""Simulated CUDA: ordinary CPU tensors whose storage is labelled with a device.

`calls` takes `device=` away before torch's C++ sees it, `ops` checks and labels each operator, and the other
modules patch the Python API. Values are real, and mixed devices raise torch's own messages.
"""
