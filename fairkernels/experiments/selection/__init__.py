"""The job behind `fairkernels select` and `fairkernels score`."""
