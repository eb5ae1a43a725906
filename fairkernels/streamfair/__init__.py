"""StreamFair, and its parts for use alone."""

from fairkernels.streamfair.charts import Cusum, Ewma
from fairkernels.streamfair.detectors import GapDetector, RateDetector, Signal
from fairkernels.streamfair.loss import streamfair_loss
from fairkernels.streamfair.model import StreamFair
from fairkernels.streamfair.monitor import WindowMonitor
from fairkernels.streamfair.records import Alarm, Step, Version
from fairkernels.streamfair.reservoir import Reservoir
from fairkernels.streamfair.residual import Residual
from fairkernels.streamfair.settings import PRESETS, Settings

__all__ = [
    "PRESETS",
    "Alarm",
    "Cusum",
    "Ewma",
    "GapDetector",
    "RateDetector",
    "Reservoir",
    "Residual",
    "Settings",
    "Signal",
    "Step",
    "StreamFair",
    "Version",
    "WindowMonitor",
    "streamfair_loss",
]
