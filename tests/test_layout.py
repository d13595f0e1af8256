"""What the import contracts in pyproject.toml cannot check."""

import ast
from collections import Counter
from pathlib import Path

MODULES = list((Path(__file__).parents[1] / "actors/longtalk_server").rglob("*.py"))


def test_no_folder_is_crowded():
    sizes = Counter(module.parent for module in MODULES)
    assert max(sizes.values()) <= 18
    assert sizes[min(sizes)] <= 5


def test_a_type_name_has_one_meaning():
    nodes = [node for module in MODULES for node in ast.parse(module.read_bytes()).body]
    classes = [node.name for node in nodes if isinstance(node, ast.ClassDef)]
    assigned = [getattr(node.targets[0], "id", "") for node in nodes if isinstance(node, ast.Assign)]
    names = Counter(name for name in classes + assigned if name[:1].isupper() and not name.isupper())
    assert len(names) > 100
    assert [name for name, count in names.items() if count > 1] == []
