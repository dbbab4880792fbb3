"""The public names and signatures, as text. `make api` writes it to public_api.txt.

Annotations are left out: their text is not the same on every Python, and tests/plugin pins types.
"""

import builtins
import importlib
import inspect
from pathlib import Path

PINNED = Path(__file__).parents[1] / "public_api.txt"
MODULES = [
    "",
    ".nn",
    ".nn.init",
    ".optim",
    ".linalg",
    ".distributions",
    ".data",
    ".distributed",
    ".testing",
]
# Python's own machinery, and what `dataclass` adds. Other special methods are operators.
PLUMBING = {
    f"__{name}__"
    for name in """annotate annotate_func class_getitem copy deepcopy delattr dir getstate hash init
    init_subclass new post_init reduce replace repr setattr setstate subclasshook""".split()  # noqa: SIM905
}
# These are exported for annotations and `isinstance`. Their constructors are not promised.
MADE_BY = {
    "tt.Distribution": "its variants",
    "tt.Feed": "Tensor.given",
    "tt.data.Batches": "tt.data.batches",
    "tt.distributed.World": "tt.distributed.init",
    "tt.nn.Entry": "Path.entry",
    "tt.nn.Path": "VarStore.root",
    "tt.optim.Optimizer": "its subclasses",
}


class Shown(str):
    __repr__ = str.__str__


def ours(thing):
    return getattr(thing, "__module__", "").partition(".")[0] == "typedtensor"


def default(value):
    if value is inspect.Parameter.empty:
        return value
    if inspect.isroutine(value):
        return Shown(value.__name__)
    return Shown("..." if " at 0x" in repr(value) else repr(value))


def signature(function, bound=False):
    empty = inspect.Parameter.empty
    parameters = list(inspect.signature(function).parameters.values())
    if bound and parameters and parameters[0].kind != inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    bare = [x.replace(annotation=empty, default=default(x.default)) for x in parameters]
    return str(inspect.Signature(bare))


def member(name, value):
    """How an attribute of a class is listed, or `None` for one that is not public."""
    special = name.startswith("__") and name.endswith("__")
    if name in PLUMBING or (name.startswith("_") and not special):
        return None
    if isinstance(value, staticmethod | classmethod):
        return f"{name}{signature(value.__func__, isinstance(value, classmethod))}  [on the class]"
    if inspect.isfunction(value := getattr(value, "__wrapped__", value)):
        return name if special else f"{name}{signature(value, bound=True)}"
    if special or type(value).__name__ in ("_Missing", "_Unsettable"):
        return None
    if isinstance(value, property):
        return f"{name}  [{'writable ' if value.fset else ''}property]"
    nested = inspect.isclass(value) and value.__name__ == name
    return f"{name}{signature(value)}" if nested else name


def describe_class(name, cls, names):
    """Its constructor, its bases, and the members that it does not get from a public base."""
    known = [x for x in cls.__mro__[1:] if x in names or vars(builtins).get(x.__name__) is x]
    bases = [x for x in known if x is not object and not any(x in y.__mro__[1:] for y in known)]
    head = f"class {name}"
    if variables := getattr(cls, "__parameters__", ()):
        head += f"[{', '.join(x.__name__ for x in variables)}]"
    if name in MADE_BY:
        head += f" [made by {MADE_BY[name]}]"
    elif not issubclass(cls, BaseException) and not getattr(cls, "_is_protocol", False):
        makers = [vars(x).get(key) for x in cls.__mro__ for key in ("__init__", "__new__")]
        makers = [getattr(x, "__func__", x) for x in makers]
        maker = next(filter(inspect.isfunction, makers), None)
        head += signature(maker, bound=True) if maker else "()"
    if bases:
        head += f" : {', '.join(names.get(x, x.__name__) for x in bases)}"
    members = {}
    for owner in reversed(cls.__mro__):
        if ours(owner) and not any(owner in base.__mro__ for base in bases):
            declared = inspect.get_annotations(owner)
            members |= {key: key for key in declared if not key.startswith("_")}
            members |= {key: member(key, value) for key, value in vars(owner).items()}
    return [head, *(f"    {line}" for _, line in sorted(members.items()) if line)]


def listing():
    exported = {}
    for path in MODULES:
        module = importlib.import_module(f"typedtensor{path}")
        exported |= {f"tt{path}.{name}": getattr(module, name) for name in sorted(module.__all__)}
    names = {thing: name for name, thing in exported.items() if inspect.isclass(thing)}
    lines = []
    for name, thing in exported.items():
        if inspect.isclass(thing):
            lines += describe_class(name, thing, names)
        elif inspect.isfunction(inspect.unwrap(thing)):
            lines.append(f"def {name}{signature(thing)}")
        else:
            lines.append(f"{'module' if inspect.ismodule(thing) else 'type'} {name}")
    # What `tt.compile` returns has no public name, but has public methods.
    compiled = type(exported["tt.compile"](listing))
    lines += ["result of tt.compile", *describe_class("", compiled, names)[1:]]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    PINNED.write_text(listing(), "utf-8")
