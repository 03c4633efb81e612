import ast
import doctest
import re

import octviewer
from tests.support.commands import REPOSITORY_ROOT, run_python


def test_api_documented_examples_pass(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = doctest.testmod(octviewer)
    assert results.failed == 0
    assert results.attempted > 10


def test_api_every_exported_name_resolves():
    assert [getattr(octviewer, name).__name__ for name in octviewer.__all__] == octviewer.__all__
    assert not hasattr(octviewer, "missing")


def test_import_package_loads_no_dependencies():
    process = run_python("import sys, octviewer; print(*sys.modules)")
    modules = process.stdout.split()
    assert [name for name in modules if name.startswith(("octviewer", "numpy"))] == ["octviewer"]


def find_side_effects(path):
    """Yield each top-level call, and each assignment into an import, such as `os.environ[...]`."""
    module = ast.parse(path.read_bytes())
    imports = (node for node in ast.walk(module) if isinstance(node, ast.alias))
    imported_names = {(alias.asname or alias.name).partition(".")[0] for alias in imports}
    for statement in module.body:
        match statement:
            case ast.Expr(ast.Call()):
                yield f"{path}:{statement.lineno}"
            case ast.Assign([ast.Attribute() | ast.Subscript() as target]):
                if re.match(r"\w*", ast.unparse(target))[0] in imported_names:
                    yield f"{path}:{statement.lineno}"


def test_import_any_module_has_no_side_effects():
    paths = [*REPOSITORY_ROOT.glob("octviewer/**/*.py"), *REPOSITORY_ROOT.glob("trainer/**/*.py")]
    paths.remove(REPOSITORY_ROOT / "octviewer/__main__.py")
    assert [location for path in paths for location in find_side_effects(path)] == []
