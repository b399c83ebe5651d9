"""One folder for each runtime whose profiles layerscope reads."""
