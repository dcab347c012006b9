"""The ops of explicit graphs, with TensorFlow's names and meanings. They register as `tf.NAME`."""

from xla_launch.ops.tensorflow import (  # noqa: F401
    elementwise,
    functions,
    indexing,
    lists,
    networks,
    reductions,
    shapes,
    state,
)
