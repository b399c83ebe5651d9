"""The profiles of LiteRT, which was TensorFlow Lite."""
