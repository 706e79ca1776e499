"""import-linter finds circles among siblings. This also finds one between a package's `__init__` and its modules."""

from graphlib import TopologicalSorter

import grimp
import pytest

pytestmark = pytest.mark.quick


def test_the_collectors_modules_have_an_order():
    graph = grimp.build_graph("racetrace_collector", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules
