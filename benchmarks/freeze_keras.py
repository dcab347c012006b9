"""Freeze Keras models with random weights, and save TensorFlow's results beside them.

python benchmarks/freeze_keras.py FOLDER [MODEL ...]    # with tensorflow-cpu installed
"""

from __future__ import annotations

import sys
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2


def attention() -> Any:
    tokens = keras.Input((12, 16))
    mixed = layers.MultiHeadAttention(2, 8)(tokens, tokens, use_causal_mask=True)
    hidden = layers.Dense(16, "gelu")(layers.LayerNormalization()(tokens + mixed))
    return keras.Model(tokens, layers.GlobalAveragePooling1D()(hidden))


def recurrent() -> Any:
    both_ways = layers.Bidirectional(layers.LSTM(6, return_sequences=True))
    return keras.Sequential([keras.Input((9, 5)), both_ways, layers.GRU(4), layers.Dense(3)])


MODELS = {
    "attention": attention,
    "recurrent": recurrent,
    "mobilenet_v2": lambda: keras.applications.MobileNetV2(weights=None),
    "resnet50": lambda: keras.applications.ResNet50(weights=None),
}


def freeze(name: str, folder: Path) -> None:
    keras.utils.set_random_seed(0)
    model = MODELS[name]()
    batch = np.random.default_rng(0).standard_normal((8, *model.input_shape[1:]), np.float32)
    # Without real statistics the activations die out, and every input gives the same result.
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(batch, training=True)
    traced = tf.function(lambda x: model(x, training=False))
    concrete = traced.get_concrete_function(tf.TensorSpec(batch[:1].shape, name="x"))
    frozen = convert_variables_to_constants_v2(concrete, lower_control_flow=False)
    (folder / f"{name}.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    np.savez(folder / f"{name}.inputs.npz", x=batch[:1])
    np.savez(folder / f"{name}.expected.npz", Identity=traced(batch[:1]).numpy())


if __name__ == "__main__":
    for model_name in sys.argv[2:] or MODELS:
        freeze(model_name, Path(sys.argv[1]))
