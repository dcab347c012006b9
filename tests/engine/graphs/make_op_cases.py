"""Write one graph that uses every stateless op, with its inputs and TensorFlow's results.

python tests/engine/graphs/make_op_cases.py    # with tensorflow-cpu installed
"""

from __future__ import annotations

import inspect
from pathlib import Path

import numpy as np
import tensorflow as tf

R, nn = tf.raw_ops, tf.nn
normal = np.random.default_rng(0).standard_normal

# A case takes the inputs that its parameters name.
INPUTS = {
    "x": normal((3, 4), "f4"),
    "y": normal((3, 4), "f4"),
    "v": normal(4, "f4"),
    "cube": normal((2, 3, 4), "f4"),
    "image": normal((1, 5, 6, 4), "f4"),
    "kernel": normal((2, 3, 4, 2), "f4"),
    "volume": normal((1, 3, 4, 3, 2), "f4"),
    "unit": np.array([0.1, 0.5, 0.9], "f4"),
    "ties": np.array([[0, 6, 6, -1], [2, 2, 0, 0], [-3, 7, 1, 7]], "f4"),
    "edges": np.array([0, -1.5, 2.5, 0.5, 100, -100, np.inf, -np.inf, np.nan], "f4"),
    "half": normal((3, 4)).astype("f2"),
    "n": np.array([[7, -7, 0, 3], [-8, 9, 2, 3], [1, -1, 5, -6]], "i4"),
    "d": np.array([2, -2, 3, -4], "i4"),
    "rows": np.array([[2, 0], [1, 1]], "i4"),
    "one": np.array(1, "i4"),
    "mask": np.array([[1, 0, 0, 1], [1, 1, 1, 1], [0, 0, 0, 1]], bool),
    "empty": np.zeros((0, 3), "f4"),
}


def each(names, *inputs, **attrs):
    """Applies each of the raw ops to the inputs, by position."""
    return [_raw(name, inputs, attrs) for name in names.split()]


def _raw(name, inputs, attrs):
    op = getattr(R, name)
    return op(**dict(zip(inspect.signature(op).parameters, inputs, strict=False)), **attrs)


def scan(x):
    def step(i, total, items):
        total = tf.tanh(total + x[i])
        return i + 1, total, items.write(i, total)

    start = 0, tf.zeros(4, x.dtype), tf.TensorArray(x.dtype, 3)
    return tf.while_loop(lambda i, *_: i < 3, step, start)[2].stack()


def lists(x, one):
    kind = {"element_dtype": x.dtype, "element_shape": [4]}
    items = R.TensorListFromTensor(tensor=x, element_shape=[4])
    rest, last = R.TensorListPopBack(input_handle=items, **kind)
    grown = R.TensorListPushBack(
        input_handle=R.EmptyTensorList(max_num_elements=-1, **kind), tensor=last
    )
    return [
        R.TensorListGetItem(input_handle=items, index=one, **kind),
        R.TensorListLength(input_handle=rest),
        R.TensorListStack(input_handle=grown, **kind),
    ]


def functions(x, one):
    def concrete(f):
        return tf.function(f).get_concrete_function(tf.TensorSpec(None, x.dtype))

    double, negate = concrete(lambda a: a * 2), concrete(lambda a: -a)
    is_small = concrete(lambda a: tf.reduce_max(tf.abs(a)) < 20)
    return [
        each("If StatelessIf", one > 1, [x], [x.dtype], double, negate),
        each("While StatelessWhile", [x], is_small, double),
        each("PartitionedCall StatefulPartitionedCall", [x], [x.dtype], double),
    ]


def batch_norm(image, v):
    inputs = image, v, v + 1, v * 2, v * v
    return [
        [y[0] for y in each("FusedBatchNorm FusedBatchNormV2", *inputs, is_training=False)],
        each("FusedBatchNormV3", *inputs, exponential_avg_factor=0.25)[0][:3],
    ]


def resized(image):
    return [
        each("ResizeBilinear ResizeNearestNeighbor", image[..., :1], [3, 11], **attrs)
        for attrs in ({}, {"align_corners": True}, {"half_pixel_centers": True})
    ]


VALUES = {
    "rounding": lambda edges: each("Ceil Floor Rint Round Sign IsFinite IsInf IsNan", edges),
    "limits": lambda edges: each("Relu Relu6 Elu Selu Softplus Sigmoid Tanh Erf Erfc", edges),
    "compare": lambda n, d: each("Equal NotEqual Less LessEqual Greater GreaterEqual", n, d),
    "logic": lambda mask: [~mask, each("LogicalAnd LogicalOr", mask, mask[0])],
    "division": lambda n, d: each("FloorDiv FloorMod Div TruncateDiv Mod TruncateMod", n, d),
    "quotients": lambda unit, n: [each("FloorDiv TruncateDiv", -9.0, unit), R.Round(x=n)],
    "unequal": lambda x, unit: each("Equal NotEqual", x, unit, incompatible_shape_error=False),
    "bits": lambda n, d: [each("BitwiseAnd BitwiseOr BitwiseXor", n, d), R.Invert(x=n)],
    "no_nan": lambda edges: each("DivNoNan MulNoNan", edges, tf.zeros_like(edges)),
    "cast": lambda x, n: [tf.cast(x * 3, tf.int32), tf.cast(n, tf.bool), tf.cast(n, tf.half)],
    "same": lambda x: [each("Snapshot StopGradient PreventGradient", x), tf.identity_n([x])],
    "default": lambda x: [
        R.PlaceholderWithDefault(input=x, shape=None),
        tf.tuple([x], control_inputs=[R.NoOp()]),
    ],
    "shape": lambda x: [each("Shape Size Rank ZerosLike OnesLike", x), R.ShapeN(input=[x, x[0]])],
    "make": lambda one: [tf.fill([2, one], 1.5), tf.range(7, one, -2), tf.range(0.5, 2, 0.4)],
    "one_hot": lambda n: tf.one_hot(n, 3, 2.0, -1.0, axis=1),
    "dynamic": lambda n, mask: [tf.where(mask), tf.unique(tf.reshape(n, [-1]))],
    "all": lambda mask: each("All Any", mask, [-1], keep_dims=True),
    "whole": lambda n: each("Sum Prod Mean Max Min", n, [1]),
    "nothing": lambda empty: [each("Sum Prod Mean Max Min", empty, [0]), nn.softmax(empty)],
    "positions": lambda ties: [each("ArgMax ArgMin", ties, -1), nn.top_k(ties, 3)],
    "cumprod": lambda x: tf.math.cumprod(x, 1, exclusive=True),
    "halves": lambda half: [nn.softmax(half), tf.reduce_mean(half, 0), half @ tf.transpose(half)],
    "lists": lists,
    "functions": functions,
    "batch_norm": batch_norm,
}

# Their gradients are compared too.
SMOOTH = {
    "unit": lambda unit: each(
        "Acos Asin Atan Asinh Atanh Cos Cosh Erf Erfc Exp Expm1 Log Log1p Neg Reciprocal Rsqrt "
        "Sigmoid Sin Sinh Sqrt Square Tan Tanh",
        unit,
    ),
    "powers": lambda unit: [tf.acosh(unit + 1), unit ** unit[::-1], nn.l2_loss(unit)],
    "kinks": lambda ties: each("Abs Relu Relu6 LeakyRelu Elu Selu Softplus Softsign", ties),
    "binary": lambda x, v: each("Add AddV2 Sub Mul RealDiv Atan2 SquaredDifference", x, v),
    "extrema": lambda ties: [each("Maximum Minimum", ties, 2.0), each("Max Min Prod", ties, [1])],
    "clip": lambda ties: each("ClipByValue", ties, 0.0, 6.0),
    "choose": lambda mask, x, y: [each("Select SelectV2", mask, x, y), tf.add_n([x, y, x])],
    "softmax": lambda x: each("Softmax LogSoftmax", x),
    "entropy": lambda x, y, rows: [
        R.SoftmaxCrossEntropyWithLogits(features=x, labels=nn.softmax(y))[0],
        R.SparseSoftmaxCrossEntropyWithLogits(features=x[:2], labels=rows[0])[0],
    ],
    "sums": lambda cube: [each("Sum Mean", cube, [0, -1]), tf.cumsum(cube, -2, True, True)],
    "products": lambda x, y, cube: [
        R.MatMul(a=x, b=y, transpose_a=True),
        each("BatchMatMul BatchMatMulV2", cube, cube, adj_y=True),
        tf.einsum("...ij,kj->k...i", cube, x),
    ],
    "slices": lambda cube, one: [
        cube[::-1, None, ..., 3:0:-2],
        cube[:, -one, 1:],
        tf.slice(cube, [one, 1, 0], [1, -1, 2]),
    ],
    "gather": lambda cube, rows: [
        R.GatherV2(params=cube, indices=rows, axis=2, batch_dims=1),
        R.Gather(params=cube, indices=rows[1]),
        tf.gather_nd(cube, rows[:, ::-1]),
    ],
    "reshape": lambda x: tf.ensure_shape(
        tf.squeeze(tf.reshape(tf.expand_dims(x, -1), [1, -1])), 12
    ),
    "repeat": lambda x, v: [tf.tile(tf.reverse(x, [-1]), [2, 1]), tf.broadcast_to(v, [2, 4])],
    "join": lambda x, y: [tf.concat([x, y], -1), tf.unstack(tf.stack([x, y], 1))],
    "split": lambda x: [tf.split(x, 2, 1), tf.split(x, [1, -1], 0), tf.linalg.band_part(x, 0, 1)],
    "pad": lambda x: [
        tf.pad(x, [[1, 0], [2, 1]], *how) for how in ([], ["CONSTANT", 2.0], ["REFLECT"])
    ],
    "sequence": lambda cube, rows: tf.reverse_sequence(cube, rows[0] + 1, 1, 0),
    "blocks": lambda image: [
        tf.batch_to_space(tf.space_to_batch(image, [2, 3], [[1, 0], [0, 0]]), [3, 2], [[0, 1]] * 2),
        nn.space_to_depth(nn.depth_to_space(image, 2)[:, 1:7, :3], 3),
    ],
    "convolve": lambda image, kernel: [
        nn.conv2d(image, kernel, 2, "SAME"),
        nn.depthwise_conv2d(image, kernel, [1, 2, 2, 1], "VALID"),
        nn.conv2d_transpose(image[:, :2, :2, :2], kernel, [1, 3, 4, 4], 2),
    ],
    "pool": lambda image, v: [
        nn.max_pool2d(nn.bias_add(image, v), 2, 2, "SAME"),
        nn.avg_pool2d(image, [3, 2], 2, "SAME"),
    ],
    "volume": lambda volume, kernel: [
        nn.conv3d(volume, tf.reshape(kernel, [2, 1, 2, 2, 6]), [1, 2, 2, 1, 1], "SAME"),
        each("MaxPool3D AvgPool3D", volume, [1, 2, 2, 1, 1], [1, 2, 1, 2, 1], "SAME"),
    ],
    "resize": resized,
    "half_rows": lambda half: tf.gather(half, [2, 0, 2]),
    "scan": scan,
}


def add_case(name, case, inputs, differentiate):
    """The names of the nodes that it adds for its results."""
    code = case.__code__
    arguments = [inputs[parameter] for parameter in code.co_varnames[: code.co_argcount]]

    @tf.function(autograph=False)
    def forward(*values):
        return tf.nest.flatten(case(*values))

    concrete = forward.get_concrete_function(*arguments)
    # These are the nodes that we must run. A call, unlike the gradient, adds no ops to them.
    results = R.PartitionedCall(args=arguments, Tout=concrete.output_dtypes, f=concrete)
    results = [tf.identity(y, f"{name}_{i}") for i, y in enumerate(results)]
    names = {y.op.name: y.op.name for y in results}
    if differentiate:
        names |= _add_gradients(name, forward, concrete, arguments, results)
    return names


def _add_gradients(name, forward, concrete, arguments, results):
    upstream = [tf.sin(y) + 1.5 for y in results]
    ours = R.SymbolicGradient(
        input=arguments + upstream, Tout=[x.dtype for x in arguments], f=concrete
    )
    copies = [tf.identity(x) for x in arguments]
    theirs = tf.gradients(forward.python_function(*copies), copies, upstream)
    return {
        tf.identity(a, f"{name}_d{i}").op.name: tf.identity(tf.convert_to_tensor(b)).op.name
        for i, (a, b) in enumerate(zip(ours, theirs, strict=True))
        if a.dtype.is_floating and b is not None
    }


def build(cases, arrays):
    """The graph and its results. TensorFlow's usual gradients stand in for SymbolicGradient."""
    with tf.Graph().as_default() as graph:
        inputs = {k: tf.compat.v1.placeholder(x.dtype, x.shape, k) for k, x in arrays.items()}
        names = {}
        for name, (case, differentiate) in cases.items():
            names |= add_case(name, case, inputs, differentiate)
    config = tf.compat.v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.compat.v1.Session(graph=graph, config=config) as runner:
        expected = runner.run(
            {ours: f"{theirs}:0" for ours, theirs in names.items()},
            {inputs[k]: x for k, x in arrays.items()},
        )
    graph_def = tf.compat.v1.graph_util.extract_sub_graph(graph.as_graph_def(), [*names, *arrays])
    _drop_unused_functions(graph_def)
    return graph_def, expected


def _drop_unused_functions(graph_def):
    library = {f.signature.name: f for f in graph_def.library.function}
    used, pending = {}, list(graph_def.node)
    while pending:
        node = pending.pop()
        for attribute in node.attr.values():
            if (callee := attribute.func.name) and callee not in used:
                used[callee] = library[callee]
                used[callee].ClearField("arg_attr")
                pending += used[callee].node_def
    graph_def.ClearField("library")
    graph_def.library.function.extend(used.values())


CASES = {name: (case, name in SMOOTH) for name, case in (VALUES | SMOOTH).items()}

if __name__ == "__main__":
    folder = Path(__file__).parent
    message, outputs = build(CASES, INPUTS)
    (folder / "op_cases.pb").write_bytes(message.SerializeToString(deterministic=True))
    np.savez_compressed(folder / "op_cases.inputs.npz", **INPUTS)
    np.savez_compressed(folder / "op_cases.expected.npz", **outputs)
