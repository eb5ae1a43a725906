"""Replaying a stream through a learner, and the protocols of the two papers."""
