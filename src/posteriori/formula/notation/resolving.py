"""A right side in which each call has said which of its arguments are no columns."""

from dataclasses import replace

from posteriori.errors import ModelError
from posteriori.formula.notation.algebra import BARS, Kinds
from posteriori.formula.notation.calls import TermCall
from posteriori.formula.notation.syntax import Tree


def resolved(tree: Tree, kinds: Kinds) -> Tree:
    """The tree with the names of matrices marked, and other spellings of group terms as those."""
    if tree.kind in BARS and tree.args[1].is_call(*kinds):
        after_bar = kinds[tree.args[1].name](tree.args[1])
        tree = after_bar.as_plain_bar(tree) or tree
    elif tree.is_call(*kinds):
        kind = kinds[tree.name]
        called = kind(kind(tree).without_defaults())
        return called.as_other_term() or _with_named_matrices(called)
    return replace(tree, args=tuple(resolved(arg, kinds) for arg in tree.args))


def _with_named_matrices(called: TermCall) -> Tree:
    named = [called.given[name] for name in called.matrix_arguments if name in called.given]

    def marked(argument: Tree) -> Tree:
        if argument.kind == "keyword":
            return replace(argument, args=(marked(argument.args[0]),))
        if not any(argument is matrix for matrix in named):
            return argument
        if argument.kind not in ("column", "text"):
            raise ModelError(
                f"In {called.text}, {argument.text} must be the name of a matrix. Compute the "
                "matrix first, and pass it as in matrices={'A': A}."
            )
        return replace(argument, kind="matrix")

    return replace(called.call, args=tuple(map(marked, called.call.args)))
