"""The rules for the functions and methods that compile, in a module for each topic.

Importing this package fills the registry. The docstring of `rules` says how to write a rule.
"""

from xla_launch.frontends.numpy.rules.drawing import numpy_methods, standard_library  # noqa: F401
from xla_launch.frontends.numpy.rules.library import (  # noqa: F401
    array_members,
    builtins,
    creation,
    differences,
    elementwise,
    fourier,
    histograms,
    linear_algebra,
    math_module,
    rearranging,
    reductions,
    shapes,
    sorting,
)
from xla_launch.frontends.numpy.rules.lookup import dicts, enums, sets, string_rules  # noqa: F401
from xla_launch.frontends.numpy.rules.sequences import (  # noqa: F401
    combinatorics,
    copying,
    deques,
    folds,
    functions,
    iterators,
    lists,
    searching,
)
from xla_launch.frontends.numpy.rules.sequences import sorting as sorting_lists  # noqa: F401
