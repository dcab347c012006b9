"""Writes random eager JAX programs. `python -m` this module with a range of seeds runs them.

Every operation is one whose bits are fixed, so the results must be equal and not merely close.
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


def program(seed):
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
