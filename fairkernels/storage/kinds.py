"""The only classes that a saved file can name. A file never chooses what is imported."""

MODULE_OF_KIND = {
    "Campaign": "fairkernels.experiments.selection.campaign",
    "Faction": "fairkernels.faction",
    "GroupDensity": "fairkernels.density.model",
    "IntersectionEncoder": "fairkernels.fairness",
    "RunningSelector": "fairkernels.density.running",
    "StreamFair": "fairkernels.streamfair",
    "StreamCoding": "fairkernels.streamfair.coding",
    "Cusum": "fairkernels.streamfair.charts",
    "Ewma": "fairkernels.streamfair.charts",
    "GapDetector": "fairkernels.streamfair.detectors",
    "Memory": "fairkernels.streamfair.memory",
    "PaperTrigger": "fairkernels.streamfair.trigger",
    "RateDetector": "fairkernels.streamfair.detectors",
    "RateTrigger": "fairkernels.streamfair.trigger",
    "Reservoir": "fairkernels.streamfair.reservoir",
    "WindowMonitor": "fairkernels.streamfair.monitor",
    "TableEncoder": "fairkernels.inputs.table_encoder",
    "Vocabulary": "fairkernels.inputs.vocabulary",
}
