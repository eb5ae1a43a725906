"""The only classes that a saved file can name. A file never chooses what is imported."""

MODULE_OF_KIND = {
    "Faction": "fairkernels.faction",
    "GroupDensity": "fairkernels.density.model",
    "RunningSelector": "fairkernels.density.running",
    "StreamFair": "fairkernels.streamfair",
    "TableEncoder": "fairkernels.inputs.table_encoder",
    "Vocabulary": "fairkernels.inputs.vocabulary",
}
