from pathlib import Path

import pytest

from pd_api import names
from pd_api.crd import crd_files

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("directory", ["crds", "charts/pdcluster/crds"])
def test_committed_crds_match_the_models(directory):
    committed = {path.name: path.read_text() for path in (ROOT / directory).iterdir()}
    assert committed == crd_files(), "run `make crds`"


def test_names_of_the_longest_cluster_fit_a_label():
    cluster = "x" * names.MAX_CLUSTER_NAME_CHARS
    made = [names.instance_name(cluster, 9999), names.router_name(cluster)]
    assert max(map(len, made)) <= names.MAX_LABEL_CHARS


def test_long_node_names_get_distinct_valid_labels():
    first, second = (names.node_label("n" * 200 + end).partition("/")[2] for end in "ab")
    assert first != second
    assert len(first) == len(second) <= names.MAX_LABEL_CHARS
