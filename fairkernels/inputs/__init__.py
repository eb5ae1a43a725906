"""Turning what users pass (tensors, arrays, frames, labels of any type) into tensors and ids."""
