"""Imports point one way, and the experiments use only the public interface."""

import ast
from pathlib import Path

import pytest

import jbb

ROOT = Path(__file__).parent.parent
LAYERS = [
    {"errors", "limits", "text.wording"},
    {"numerics"},
    {"runtime"},
    {"priors", "data", "datasets", "arguments"},
    {"distributions"},
    {"models"},
    {"inference"},
    {"learning"},
    {"io"},
    {"text"},
    {"analysis"},
    {"report"},
    {"cli", "__main__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
SOURCES = [path for path in sorted((ROOT / "jbb").rglob("*.py")) if path.name != "__init__.py"]


def imports(path):
    """Those that only a type checker makes are left out."""
    tree = ast.parse(path.read_text())
    tree.body = [n for n in tree.body if not ast.unparse(n).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def height(parts):
    return HEIGHT.get(".".join(parts[:2]), HEIGHT.get(parts[0]))


@pytest.mark.parametrize("path", SOURCES, ids=lambda path: str(path.relative_to(ROOT)))
def test_imports_point_down(path):
    own = height(path.relative_to(ROOT / "jbb").with_suffix("").parts)
    for package, *rest in imports(path):
        if package == "jbb" and rest and rest[0] != "__version__":
            assert height(rest) <= own, rest
        if own <= HEIGHT["learning"]:
            assert package not in ("pandas", "pyarrow", "matplotlib", "typer")


def test_experiments_use_only_public_names():
    for path in (ROOT / "experiments").glob("*.py"):
        for package, *rest in imports(path):
            assert package != "jbb" or not rest or rest[0] in jbb.__all__, path


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs" / "reference.md").read_text()
    for name in jbb.__all__:
        assert getattr(jbb, name)
        assert f"`{name}" in reference
