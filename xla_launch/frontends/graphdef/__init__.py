"""TensorFlow GraphDef files, read and written without TensorFlow."""
