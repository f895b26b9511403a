"""What import-linter cannot say: no circle among modules, and no folder too full to take in."""

import graphlib
from collections import Counter

import grimp

from tests.support import ROOT


def test_no_modules_import_each_other_in_a_circle():
    """Imports inside functions and those for type checking count too."""
    graph = grimp.build_graph("harness", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(imports) > 100
    graphlib.TopologicalSorter(imports).prepare()  # Its CycleError names the circle.


def test_no_folder_holds_more_than_22_modules():
    counts = Counter(path.parent for path in ROOT.glob("harness/**/*.py"))
    assert {folder: count for folder, count in counts.items() if count > 22} == {}
