"""All that a check shows, in a form that can be compared with another check of the same text."""

import ast

from typedtensor._analysis.values.objects import options
from typedtensor._editor.engine import hints


def findings(found):
    def places(nodes):
        return sorted((x.lineno, x.col_offset, x.end_col_offset) for x in nodes)

    records, nodes = found.records, ast.walk(found.source.tree)
    return {
        "problems": [
            (x.node.lineno, x.message, x.is_certain, [note.text for note in x.notes])
            for x in [*found.problems, *found.losses()]
        ],
        "made": [x.made and (x.made.source is found.source) for x in found.problems],
        "hints": hints.hints(found),
        "hovers": [
            [hints._in_full(y) for x in found.values(at) for y in options(x)] for at in nodes
        ],
        "settled": places(node for _, node in records.settled),
        "proven": places(records.proven),
        "declared": places(records.declared),
    }
