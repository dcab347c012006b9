"""Writes random eager JAX programs. `python -m` this module with a range of seeds runs them.

Even seeds mix dtypes, scalars and effects. Odd seeds compute with floats, through functions,
reductions, products and gradients. The results must have the same bits.
"""

import random
import sys

from tests.frontends.eager_jax.differential import run_both

DTYPES = ("float32", "float32", "float32", "int32", "int8", "uint32", "float16", "bfloat16", "bool")
SCALARS = (
    "0.1",
    "3.0",
    "-2.5",
    "1e8",
    "0.0",
    "2",
    "-3",
    "True",
    "i",
    "(0.3 * i)",
    "np.float32(1.5)",
)
EXPRESSIONS = (
    "{a} + {b}", "{a} - {b}", "{a} * {b}", "{a} / {b}", "{a} * {b} + {c}", "{a} + {s}", "{s} - {a}",
    "{s} * {a}", "{a} / {s}", "{s} / {a}", "({a} + {s}) - {s}", "{a} * {s} * {s}", "{a} ** 2",
    "{a} > {b}", "{a} == {s}", "abs({a})", "jnp.sqrt(abs({a}))", "jnp.maximum({a}, {s})",
    "jnp.where({a} > {s}, {b}, {c})", "jnp.where({a} < {b}, {s}, {c})", "jnp.clip({a}, -5, 5.5)",
    "{a}.astype('{dtype}')", "jnp.asarray({a})", "{a}[::-1]", "jnp.roll({a}, i)", "{a} - {b}[i]",
    "{a} * {b}[-2]", "{a}.at[i].set({b}[0])", "{a}.at[1:4].add({b}[i:i + 3])", "{a} + {b}.max()",
    "{a}.at[i:i + 2].set({s})", "{a}[order]", "{a} * table", "jnp.full(8, {s})", "jnp.sort({a})",
    "jnp.concatenate([{a}[:3], {b}[3:]])", "jnp.zeros_like({a}) + {s}", "jnp.ones(8) / 3 * {a}",
    "{a} / jnp.arange(1, 9)", "{a}.reshape(2, 4).T.ravel()", "jax.nn.relu({a})", "{a} // 3",
    "lax.select({a} > 0, {b}, {b} * 2)", "double({a})", "jax.vmap(lambda v: v + {b}[0])({a})",
    "jax.random.uniform(key := jax.random.fold_in(key, i), (8,))", "{a} + jnp.argmax({b})",
    "jnp.stack(list({a})[::-1])", "{a} + {b}[{b} > 0].size", "jnp.cumsum({a} > 0)",
)  # fmt: skip
STATEMENTS = (
    "seen.append({a}[0].item())", "kept.append({a})", "table[i] += 1", "order[:] = order[::-1]",
    "{a} = {b} if {c}[i] > 0 else {a}", "{a}, {b} = {b}, {a}", "print({a}.dtype, {a}.weak_type)",
)  # fmt: skip

# From matrices of one shape to another. `m` is square, and `v` is a row.
FORMULAS = (
    "{a} + {b}", "{a} - {s}", "{a} * {b} + {c}", "{a} / {b}", "{a} / {s}", "{a} * {a}",
    "-{a} * {s}", "{a} ** 3", "abs({a}) ** {s}", "abs({a}) ** {b}", "{a} ** -2", "{a} % 1.5",
    "{a} * v + v", "{a} / jnp.full_like({b}, 3)", "{a} * jnp.ones_like({b})",
    "{a} + jnp.zeros_like({b})", "{a} / jnp.broadcast_to(v, {a}.shape)",
    "{a} + jnp.{unary}(jnp.full_like({b}, 0.7))", "jnp.{unary}({a})",
    "jnp.{unary}({a} * {b}) + {c}", "{a} * jnp.{unary}(v)", "jnp.{binary}({a}, {b})",
    "jnp.{binary}({a}, {a})", "jnp.{binary}({a}, {s})", "jax.nn.{activation}({a})",
    "jax.nn.{activation}({a} * {b} + v)", "jax.nn.leaky_relu({a}, {s})", "lax.rsqrt(abs({a}))",
    "jax.nn.gelu({a}, approximate=False)", "{a} - jax.nn.logsumexp({b}, 1, keepdims=True)",
    "{a} + jnp.{reduction}({b} * {c})", "{a} * jnp.{reduction}({b}, axis=0)",
    "{a} - jnp.{reduction}({b}.T, axis=0)[:, None]",
    "{a} / jnp.{reduction}(jnp.ones_like({b}) / 3)", "jnp.cumsum({a} * {b}, 1)", "{a} @ m",
    "({a} * {s}) @ m.T + v", "(m @ {a}.T).T", "{a} * ({b} @ v)[:, None]", "{a} @ ({b}.T @ {c})",
    "jnp.einsum('ij,kj,kl->il', {a}, {b}, {c})", "{a} + jnp.vdot({b}, {c})",
    "jnp.outer({a}[:, 0], v) + {b}", "jnp.linalg.solve(m, {a}.T).T",
    "{a} + jnp.convolve({b}[0], v, 'same')", "jnp.fft.ifft(jnp.fft.fft({a}) * ({b} + 1j)).real",
    "abs(({a} + 1j * {b}) * ({c} - 2j))", "jnp.where({a} > 0, {b} * {c}, {s})",
    "jnp.clip({a}, -0.5, {b})", "jnp.sort({a} * {b})", "{a}.at[rows].add({b}[rows] * {s})",
    "{a}.at[1:].multiply({b}[:-1])", "jnp.roll({a}, 1, 0) + {a}",
    "{a} + jax.random.{draw}(key := jax.random.fold_in(key, i), {a}.shape)",
    "{a} * jnp.linspace({s}, 2, len(v))", "jnp.polyval(v[:3], {a})",
    "jnp.interp({a}, jnp.sort(v), v)", "({a}.astype('bfloat16') * {s} + 1).astype({b}.dtype)",
    "jnp.gradient({a}, {s}, axis=0)", "axpy({a}, {b} * {c})", "axpy({s}, {a})",
    "jax.checkpoint(lambda x: x * x + jnp.sin(x))({a})", "jax.vmap(lambda x: x * v + x.sum())({a})",
    "lax.scan(lambda s, x: (s * x + v, s), v, {a})[1]", "jax.scipy.special.erf({a}) * {a}",
    "{a} + jax.grad(lambda x: jnp.sum(jnp.tanh(x + 1) * x))({b})",
    "{a} * jax.vjp(jnp.{unary}, {b})[1]({c})[0]",
)  # fmt: skip
CHOICES = {
    "s": ("0.1", "1.0", "2.0", "0.5", "-2.5", "3", "(0.3 * i + 0.2)"),
    "unary": (
        "exp", "log", "log1p", "expm1", "sin", "cos", "tan", "tanh", "sinh", "arctan", "arcsinh",
        "sqrt", "cbrt", "square", "reciprocal", "sinc", "exp2", "log10", "floor", "sign", "deg2rad",
    ),
    "binary": ("maximum", "minimum", "hypot", "arctan2", "logaddexp", "divide", "subtract"),
    "activation": (
        "relu", "gelu", "sigmoid", "silu", "softplus", "elu", "selu", "softmax", "log_softmax",
        "standardize", "mish", "hard_swish", "log_sigmoid", "soft_sign",
    ),
    "reduction": ("sum", "sum", "mean", "var", "nanstd", "prod", "max", "linalg.norm", "average"),
    "draw": ("normal", "uniform", "gumbel", "exponential"),
}  # fmt: skip
SHAPES = ((2, 3), (4, 8), (5, 17), (33, 64), (130, 70))
# The shares of ordinary elements, of zeros, and of those that are subnormal or nearly so.
SHARES = ([1, 0, 0], [0.8, 0.1, 0.1])
FLOATS = ("float32",) * 6 + ("float64", "float64", "bfloat16", "float16")


def program(seed):
    return float_program(seed) if seed % 2 else mixed_program(seed)


def float_program(seed):
    rng, names = random.Random(seed), "abc"
    shape, dtype = rng.choice(SHAPES), rng.choice(FLOATS)

    def statements(count):
        for _ in range(count):
            a, b, c = rng.choices(names, k=3)
            chosen = {name: rng.choice(options) for name, options in CHOICES.items()}
            formula = rng.choice(FORMULAS).format(a=a, b=b, c=c, **chosen)
            yield f"    {rng.choice(names)} = {formula}"

    lines = [
        f"rng, rows, kept = np.random.default_rng({seed}), np.array([0, 1, 0]), []",
        f"key, tiny = jax.random.key({seed}), float(jnp.finfo('{dtype}').tiny)",
        "def drawn(*shape):",
        f"    scale = rng.choice([1, 0, tiny], shape, p={rng.choice(SHARES)})",
        f"    return jnp.asarray((rng.normal(size=shape) * scale).astype(jnp.{dtype}))",
        f"a, b, c = (drawn{shape} for _ in range(3))",
        f"m, v = drawn({shape[1]}, {shape[1]}), drawn({shape[1]})",
        "axpy = jax.jit(lambda x, y: x * y + y)",
        "def loss(a, b, c, m, v, key):",
        *statements(rng.randint(2, 5)),
        "    return jnp.mean(a * b + c), (a, b, c)",
        "for i in range(2):",
        *statements(rng.randint(0, 3)),
        "    kept.append(jax.value_and_grad(loss, (0, 1, 3, 4), True)(a, b, c, m, v, key))",
        *statements(rng.randint(1, 4)),
        "    kept.append((a, b, c))",
        f"    a, b, c = (drawn{shape} for _ in range(3))",
        # The sign of a NaN that a function makes may differ.
        "kept = jax.tree.map(lambda x: np.where(np.isnan(x), np.nan, x), jax.device_get(kept))",
    ]
    if dtype == "float64":
        lines = ["with jax.enable_x64(True):", *(f"    {line}" for line in lines)]
    return "\n".join(lines)


def mixed_program(seed):
    rng, names = random.Random(seed), "abcd"

    def fill(template):
        a, b, c = rng.choices(names, k=3)
        return template.format(a=a, b=b, c=c, s=rng.choice(SCALARS), dtype=rng.choice(DTYPES))

    def statement():
        if rng.random() < 0.12:
            return fill(rng.choice(STATEMENTS))
        return f"{rng.choice(names)} = {fill(rng.choice(EXPRESSIONS))}"

    lines = [
        f"rng, key = np.random.default_rng({seed}), jax.random.key({seed})",
        "table, order, seen, kept = rng.normal(size=8), np.arange(8), [], []",
        "double = jax.jit(lambda v: v + v)",
        *(
            f"{x} = jnp.asarray(9 * rng.normal(size=8)).astype('{rng.choice(DTYPES)}')"
            for x in names
        ),
        f"for i in range({rng.randint(1, 4)}):",
        *(f"    {statement()}" for _ in range(rng.randint(5, 10))),
    ]
    if rng.random() < 0.15:
        lines = ["with jax.enable_x64(True):", *(f"    {line}" for line in lines)]
    return "\n".join(lines)


def main(first, last):
    launching = 0
    for seed in range(first, last):
        try:
            launching += bool(run_both(program(seed)).launches)
        except AssertionError as error:
            print(f"seed {seed}: {str(error)[:400]}", flush=True)
    print(f"{launching} of {last - first} launched")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
