"""The estimators beside scikit-learn's own."""

import inspect
import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import decomposition
from sklearn.base import clone
from sklearn.datasets import load_digits
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import normalize
from sklearn.utils._test_common import instance_generator
from sklearn.utils.estimator_checks import check_estimator

from zoo import estimators
from zoo.estimators import DictionaryLearning, MiniBatchDictionaryLearning, SparseCoder

pytestmark = pytest.mark.filterwarnings("error::zoo_kernels.sparse_encode.ConvergenceWarning")

LEARNERS = [DictionaryLearning, MiniBatchDictionaryLearning]


def planted(signals, n, m):
    """Signals of three atoms each with a little noise, and the unit atoms."""
    rng = np.random.default_rng(0)
    atoms, places = normalize(rng.normal(size=(m, n))), rng.random((signals, m)).argsort(1) < 3
    return (rng.normal(size=(signals, m)) * places) @ atoms + 0.01 * rng.normal(size=(signals, n)), atoms


@pytest.mark.parametrize("name", estimators.__all__)
def test_same_parameters_and_defaults(name):
    assert inspect.signature(getattr(estimators, name)) == inspect.signature(getattr(decomposition, name))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SparseCoder", {"dictionary": planted(1, 3, 5)[1]}),
        ("DictionaryLearning", {"max_iter": 20, "transform_algorithm": "lasso_lars"}),
        ("MiniBatchDictionaryLearning", {"max_iter": 1, "batch_size": 20}),
    ],
)
def test_check_estimator_passes(monkeypatch, name, options):
    # scikit-learn gives its own coder, by exact class, a dictionary as wide as each check's data.
    overrides = instance_generator.PER_ESTIMATOR_CHECK_PARAMS
    monkeypatch.setitem(overrides, SparseCoder, overrides[decomposition.SparseCoder])
    results = check_estimator(getattr(estimators, name)(**options))
    assert sum(result["status"] == "passed" for result in results) > 40


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"transform_n_nonzero_coefs": 4, "split_sign": True},
        {"transform_algorithm": "lasso_lars"},
        {"transform_algorithm": "lasso_lars", "transform_alpha": 0.05},
        {"transform_algorithm": "lasso_cd", "transform_alpha": 0.1, "positive_code": True},
        {"transform_algorithm": "threshold", "transform_alpha": 0.3},
        {"transform_algorithm": "threshold", "transform_alpha": 0.3, "positive_code": True},
        {"transform_algorithm": "lars", "transform_n_nonzero_coefs": 2},
    ],
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_transform_equals_scikit_learn(options, dtype):
    x, atoms = planted(12, 25, 40)
    ours, theirs = SparseCoder(atoms, **options), decomposition.SparseCoder(atoms, **options)
    codes, expected = ours.fit_transform(x.astype(dtype)), theirs.transform(x)
    assert codes.dtype == dtype
    assert_allclose(codes, expected, atol=1e-5)
    atoms = np.vstack([atoms, -atoms]) if ours.split_sign else atoms
    assert_allclose(ours.inverse_transform(codes), expected @ atoms, atol=1e-5)


@pytest.mark.parametrize("start", ["svd", "given", "positive"])
def test_batch_learning_follows_scikit_learn(start):
    x, atoms = planted(120, 60, 36)
    options = {"n_components": 36, "alpha": 0.05, "max_iter": 3, "fit_algorithm": "cd", "tol": 0}
    if start != "svd":
        options |= {"dict_init": atoms, "code_init": np.zeros((120, 36))}
    if start == "positive":
        x, options = abs(x), options | {"dict_init": abs(atoms), "positive_code": True, "positive_dict": True}
    ours, theirs = DictionaryLearning(**options), clone(decomposition.DictionaryLearning(**options))
    assert_allclose(ours.fit_transform(x), theirs.fit_transform(x), atol=1e-4)
    assert_allclose(ours.components_, theirs.components_, atol=1e-4)
    assert_allclose(ours.error_, theirs.error_, rtol=1e-5)
    assert ours.n_iter_ == theirs.n_iter_ == 3


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("scale", [1, 1e-5])
def test_planted_atoms_are_found(learner, scale):
    x, atoms = planted(1000, 16, 24)
    model = learner(28, alpha=0.1 * scale, max_iter=30, tol=0, random_state=0).fit(np.float32(scale * x))
    assert model.components_.dtype == np.float32
    assert np.linalg.norm(model.components_, axis=1).max() <= 1 + 1e-6
    assert abs(atoms @ model.components_.T).max(1).min() > 0.95


def test_first_online_step_equals_scikit_learn_and_partial_fit_continues_fit():
    x, atoms = planted(120, 10, 8)
    options = {"n_components": 8, "alpha": 0.1, "dict_init": atoms, "batch_size": 40, "shuffle": False}
    online = MiniBatchDictionaryLearning(**options).partial_fit(x[:40])
    theirs = clone(decomposition.MiniBatchDictionaryLearning(**options)).partial_fit(x[:40])
    assert_allclose(online.components_, theirs.components_, atol=1e-6)
    online = pickle.loads(pickle.dumps(online)).partial_fit(x[40:80]).partial_fit(x[80:])
    resumed = MiniBatchDictionaryLearning(max_iter=1, **options).fit(x[:80]).partial_fit(x[80:])
    assert_array_equal(online.components_, resumed.components_)
    assert online.n_steps_ == resumed.n_steps_ == 3


def test_stopping_rules_callback_and_verbose(capsys):
    x, _ = planted(60, 8, 6)

    def steps(**options):
        options = {"tol": 0, "max_no_improvement": None, "max_iter": 8, "batch_size": 20} | options
        return MiniBatchDictionaryLearning(6, random_state=0, **options).fit(x).n_steps_

    seen = []
    assert steps(callback=seen.append, verbose=True) == len(seen) == 24
    assert seen[-1]["dictionary"].shape == (6, 8) and "24/24" in capsys.readouterr().out
    assert steps(tol=10) == 4
    assert 4 < steps(max_no_improvement=1) < 24
    errors = DictionaryLearning(6, alpha=0.1, tol=1e-2).fit(x).error_
    gains = -np.diff(errors) / errors[1:]
    assert 0 <= gains[-1] <= 1e-2 < gains[:-1].min()


@pytest.mark.parametrize("learner", LEARNERS)
def test_tensors_give_what_arrays_give_and_inputs_are_left_alone(learner):
    x, atoms = planted(30, 8, 12)
    options = {
        "n_components": 12,
        "alpha": 0.2,
        "max_iter": 3,
        "transform_algorithm": "lasso_cd",
        "random_state": 0,
    }
    tensors = torch.tensor(x, requires_grad=True), torch.tensor(atoms)
    on_arrays = learner(dict_init=atoms, **options).fit(x)
    on_tensors = learner(dict_init=tensors[1], **options).fit(tensors[0])
    codes = on_tensors.transform(tensors[0])
    assert isinstance(on_tensors.components_, torch.Tensor)
    assert_allclose(codes.detach().numpy(), on_arrays.transform(x), atol=1e-9)
    assert_allclose(on_tensors.transform(x), on_arrays.transform(x), atol=1e-9)
    assert torch.autograd.grad(on_tensors.inverse_transform(codes).sum(), tensors[0])[0].any()
    for fresh, array, tensor in zip(planted(30, 8, 12), (x, atoms), tensors, strict=True):
        assert (fresh == array).all() and (fresh == tensor.detach().numpy()).all()
    half = tensors[0].bfloat16()
    assert learner(**options).fit(half).transform(half).dtype == torch.bfloat16


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("x", [np.zeros((5, 3)), -np.ones((1, 3)), np.arange(12).reshape(4, 3)[::-1]])
def test_degenerate_data(learner, x):
    atoms = learner(7, max_iter=3, positive_dict=True, random_state=0).fit(x).components_
    assert atoms.shape == (7, 3) and (atoms >= 0).all() and np.linalg.norm(atoms, axis=1).max() <= 1 + 1e-9


def test_in_a_pipeline_and_a_grid_search():
    x, y = load_digits(return_X_y=True)
    coder = MiniBatchDictionaryLearning(48, max_iter=3, transform_algorithm="lasso_lars", random_state=0)
    grid = {"minibatchdictionarylearning__alpha": [1e4, 10]}
    search = GridSearchCV(make_pipeline(coder, RidgeClassifier()), grid, cv=2).fit(x[:800], y[:800])
    assert search.best_estimator_[0].alpha == 10 and search.score(x[800:], y[800:]) > 0.85
    assert search.best_estimator_[0].get_feature_names_out()[47] == "minibatchdictionarylearning47"


@pytest.mark.parametrize(
    ("options", "x", "message"),
    [
        ({"transform_algorithm": "lars"}, torch.ones(2, 3), "transform_algorithm='lars'"),
        ({"transform_algorithm": "magic"}, np.ones((2, 3)), "'magic'"),
        ({"positive_code": True}, np.ones((2, 3)), "positive_code.*'omp'"),
        ({}, torch.ones(2, 4), "4 features.*3"),
        ({}, torch.ones(3), r"\(3,\)"),
        ({}, torch.full((2, 3), torch.nan), "NaN"),
    ],
)
def test_errors_name_what_came(options, x, message):
    with pytest.raises(ValueError, match=message):
        SparseCoder(np.eye(3), **options).transform(x)


def test_learners_refuse_misuse():
    with pytest.raises(NotFittedError):
        DictionaryLearning().transform(np.eye(3))
    with pytest.raises(ValueError, match=r"3 features.*dict_init has 2"):
        MiniBatchDictionaryLearning(dict_init=np.eye(2)).fit(np.eye(3))
    with pytest.raises(ValueError, match=r"3 rows.*code_init has 2"):
        DictionaryLearning(dict_init=np.eye(3), code_init=np.eye(2)).fit(np.eye(3))
