"""What mkdocs adds to the manual: the API reference, and pages for the sources that it links to."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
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
OUTSIDE = re.compile(r"\]\(\.\./([^)#\s]+)\)")
EXAMPLE = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)


class FencedExamples(griffe.Extension):
    """Markdown would take a docstring's `>>>` for a quotation."""

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(r"```pycon\n\g<0>\n```", obj.docstring.value)


def _inherited(cls: type, public: set[type]) -> list[str]:
    """What the class gets from private bases. A public base has an entry of its own."""
    listed = {owner for base in cls.__mro__[1:] if base in public for owner in base.__mro__}
    owners = [owner for owner in cls.__mro__[1:] if owner not in listed]
    return sorted({name for owner in owners for name in vars(owner) if not name.startswith("_")})


def _reference_pages() -> Iterator[tuple[str, str]]:
    modules = [importlib.import_module(f"typedtensor{path}") for path in MODULES]
    exports = {module: {x: getattr(module, x) for x in module.__all__} for module in modules}
    public = {x for names in exports.values() for x in names.values() if inspect.isclass(x)}
    for module, names in exports.items():
        parts = [f"# {module.__name__}", inspect.getdoc(module).partition("\n\n")[0]]
        for name in sorted(names, key=str.lower):
            if inspect.ismodule(thing := names[name]):
                continue
            if inspect.isclass(thing) and thing.__module__.startswith("numpy"):
                parts.append(f"## {name}\n\nThis is `{thing.__module__}.{name}`.")
                continue
            inherited = _inherited(thing, public) if inspect.isclass(thing) else []
            options = f"    options:\n      inherited_members: {inherited}"
            parts.append(f"::: {module.__name__}.{name}\n{options}")
        yield f"api/{module.__name__}.md", "\n\n".join(parts)


def _source_page(path: str) -> str:
    source = ROOT / path
    if source.is_dir():
        listed = sorted(x.name for x in source.iterdir() if x.is_file())
        return "\n".join([f"# {path}\n", *(f"- `{name}`" for name in listed)])
    text = source.read_text("utf-8")
    return f"# {path}\n\n````{'python' if source.suffix == '.py' else 'text'}\n{text}````"


def on_files(files: Files, config: MkDocsConfig) -> None:
    linked = {
        x for page in files.documentation_pages() for x in OUTSIDE.findall(page.content_string)
    }
    for path in sorted(linked):
        name, unlisted = f"source/{path.rstrip('/')}.md", InclusionLevel.NOT_IN_NAV
        files.append(File.generated(config, name, content=_source_page(path), inclusion=unlisted))
    for name, content in _reference_pages():
        files.append(File.generated(config, name, content=content))


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    if page.file.generated_by:
        return markdown
    return OUTSIDE.sub(lambda link: f"](source/{link[1].rstrip('/')}.md)", markdown)
