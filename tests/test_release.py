"""What users install, and what they have stored."""

import gzip
import pickle
import pickletools
import shutil
import subprocess
import sys
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest
from helpers import demand, regressor
from numpy.testing import assert_allclose, assert_array_equal

from sknocnn._data.rows import Block
from sknocnn._estimators import storage

ROOT = Path(__file__).parents[1]
STORED = ROOT / "tests" / "stored"
PROGRAM = """
import pathlib, sknocnn
folder = pathlib.Path(sknocnn.__file__).parent
assert folder.parent == pathlib.Path.cwd() and (folder / "py.typed").exists()
X, y, _ = sknocnn.datasets.make_planted_cnn(random_state=0)
assert sknocnn.NonOverlappingCNNRegressor(2, 5).fit(X, y).score(X, y) > 0.999999
"""


def run(*command, cwd):
    subprocess.run(command, cwd=cwd, check=True)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout(origin, tmp_path):
    source, target = tmp_path / "source", tmp_path / "installed"
    shutil.copytree(
        ROOT / "sknocnn", source / "sknocnn", ignore=shutil.ignore_patterns("*.pyc")
    )
    for name in ("setup.cfg", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", cwd=source)
        (package,) = (source / "dist").glob("*.whl")
    else:
        identity = "-c", "user.name=test", "-c", "user.email=test@example.org"
        for command in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
            run("git", *command, cwd=source)
        package = f"git+{source.as_uri()}"
    options = "--no-deps", "--no-build-isolation", "--target", target
    run(sys.executable, "-m", "pip", "install", *options, package, cwd=tmp_path)
    run(sys.executable, "-c", PROGRAM, cwd=target)


def test_pickle_names_only_the_public_class_and_holds_no_rows():
    X, y = demand(3000)
    model = regressor(3, 3).fit(X, y)
    stored = pickle.dumps(model)
    words = [argument for _, argument, _ in pickletools.genops(stored)]
    assert [w for w in words if isinstance(w, str) and "sknocnn" in w] == ["sknocnn"]
    assert len(stored) < X.nbytes / 10
    assert_array_equal(pickle.loads(stored).predict(X), model.predict(X))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
def test_format_1_opens_whole():
    """The file holds models, rows, and what the models then gave for those rows."""
    cases = pickle.loads((STORED / "format_1.pkl").read_bytes())
    assert len(cases) == 3
    for model, X, y, mean, std, shares in cases:
        assert_allclose(model.predict(X, return_std=True), (mean, std), rtol=1e-7)
        assert_allclose(model.transform(X), shares, rtol=1e-7, atol=1e-9)
        before = model.score(X, y)
        assert before < model.partial_fit(X, y).score(X, y) < 1


KINDS = pickle.loads(gzip.decompress((STORED / "format_1_kinds.pkl.gz").read_bytes()))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", KINDS)
def test_every_kind_of_format_1_model(name):
    """Each is a pickle, new rows with their targets, and what it then gave for them."""
    stored, X, y, mean, std, shares = KINDS[name]
    model = pickle.loads(stored)
    if name == "unfitted":
        assert model.fit(X, y).transform(X).shape == shares.shape
        return
    model = pickle.loads(pickle.dumps(model))
    assert_allclose(model.predict(X, return_std=True), (mean, std), rtol=1e-5)
    assert_allclose(model.transform(X), shares, rtol=1e-7, atol=1e-9)
    if hasattr(model, "partial_fit"):
        before = model.score(X, y)
        assert before < model.partial_fit(X, y).score(X, y) < 1


FORMAT_2 = pickle.loads(gzip.decompress((STORED / "format_2.pkl.gz").read_bytes()))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", FORMAT_2)
def test_format_2_opens_whole(name):
    """Each is a pickle, new rows with their targets, and what its methods then gave."""
    stored, X, y, results = FORMAT_2[name]
    model = pickle.loads(stored)
    is_whole = np.array([not np.isnan(row).any() for row in getattr(X, "values", X)])
    for method, expected in results.items():
        found = getattr(model, method)(X)
        assert_allclose(found[is_whole], expected[is_whole], rtol=1e-6, atol=1e-8)
        if not is_whole.all():  # The mean over completions has a Monte Carlo error.
            std = model.predict(X, return_std=True)[1]
            assert np.abs((found - expected).T / std).max() < 1 / 4
    assert model.feature_importances_.sum() == pytest.approx(1)
    assert model.n_effective_ >= 20
    assert not hasattr(model, "search_results_")
    before = model.loss_curve_[-1]
    assert model.partial_fit(X, y).score(X, y) > 0.5
    assert model.loss_curve_[-1] != before


FORMAT_3 = pickle.loads(gzip.decompress((STORED / "format_3.pkl.gz").read_bytes()))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.InconsistentVersionWarning")
@pytest.mark.parametrize("name", FORMAT_3)
def test_format_3_opens_whole(name):
    """Each is a pickle, new rows with their targets, and what its methods and
    attributes then gave."""
    stored, X, y, results = FORMAT_3[name]
    model = pickle.loads(stored)
    for member, expected in results.items():
        found = getattr(model, member)
        found = found(X) if callable(found) else found
        assert_allclose(found, expected, rtol=1e-5, atol=1e-8)
    before = model.loss_curve_[-1]
    assert model.partial_fit(X, y).score(X, y) > 0.3
    assert model.loss_curve_[-1] != before


def test_a_renamed_field_keeps_its_key(monkeypatch):
    X, y = demand(100)
    state = regressor(2, 3).partial_fit(X, y)._state
    renamed = namedtuple("Block", ["features", "y", "weight"])
    monkeypatch.setattr(storage, "Block", renamed)
    monkeypatch.setitem(storage._KEYS, renamed, storage._KEYS[Block])
    monkeypatch.setitem(storage._RENAMED, (renamed, "X"), "features")
    kept = storage.load_memory(state).kept
    assert_array_equal(kept.features, X)
    assert storage._dumped(kept).keys() == state["kept"].keys() == {"X", "y", "weight"}


def test_later_format_is_refused():
    model = regressor(2, 3).fit(*demand(100))
    model._state["format"] += 1
    with pytest.raises(ValueError, match="Upgrade sknocnn"):
        pickle.loads(pickle.dumps(model))
