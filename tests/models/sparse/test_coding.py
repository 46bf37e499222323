from itertools import islice, pairwise

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import Lasso
from torch.testing import assert_close

import zoo
from zoo.data.images import SAMPLES, read_whole
from zoo.models.sparse import convolution, encoders, penalties
from zoo.models.sparse.convolutional import ConvolutionalConfig, ConvSparseCoding
from zoo.models.sparse.photos import BSD, Photos, Splits
from zoo.models.sparse.planted import PlantedConfig, PlantedRecovery
from zoo.models.sparse.solvers import after, lasso_iterates
from zoo.models.sparse.whitening import Whitening
from zoo_kernels import sparse_encode

CAT = read_whole(SAMPLES / "cat.jpg", 1)


@pytest.fixture
def problem():
    return torch.randn(8, 10), F.normalize(torch.randn(20, 10)), 0.4


def started(kind, dictionary, alpha, depth):
    encoder = kind(*dictionary.shape[::-1], depth).requires_grad_(False)
    encoder.start(dictionary, alpha)
    return encoder


def test_ista_never_raises_the_energy_and_fista_reaches_scikit_learns_solution(problem):
    y, D, alpha = problem
    energies = [
        0.5 * (y - z @ D).square().sum() + alpha * z.abs().sum() for z in islice(lasso_iterates(*problem, False), 30)
    ]
    assert all(later <= earlier for earlier, later in pairwise(energies))
    theirs = Lasso(alpha / 10, fit_intercept=False, tol=1e-10, max_iter=10**5).fit(D.T.double(), y.T.double()).coef_
    assert_close(after(1000, lasso_iterates(*problem, True)).double(), torch.from_numpy(theirs), atol=2e-3, rtol=0)


def test_untrained_lista_is_ista_and_lcod_ends_at_the_lassos_solution(problem):
    y, D, alpha = problem
    ista = sparse_encode(*problem, method="ista", tol=0, max_iter=5)
    assert_close(started(encoders.LISTA, D, alpha, 5)(y), ista)
    assert_close(started(encoders.LCoD, D, alpha, 600)(y), sparse_encode(*problem, tol=1e-7), atol=2e-3, rtol=0)


def test_alistas_matrix_is_the_least_coherent(problem):
    _, D, alpha = problem
    W = started(encoders.ALISTA, D, alpha, 2).W
    assert_close((W * D).sum(1), torch.ones(20))
    for _ in range(20):
        move = torch.randn_like(W) / 100
        assert ((W + move - (move * D).sum(1, keepdim=True) * D) @ D.T).norm() > (W @ D.T).norm()


def test_psds_inference_is_the_lasso_with_the_guess_as_more_features(problem, monkeypatch):
    (y, D, alpha), guess = problem, torch.randn(8, 20)
    monkeypatch.setattr(penalties, "GUIDED_STEPS", 100)
    expected = sparse_encode(torch.cat([y, 2 * guess], 1), torch.cat([D, 2 * torch.eye(20)], 1), alpha, tol=1e-7)
    assert_close(penalties.L1().infer(y, D, alpha, guess, gamma=4), expected, atol=1e-3, rtol=0)


@given(st.integers(1, 3), st.sampled_from([1, 3, 5]), st.integers(1, 7), st.integers(1, 7))
def test_analysis_is_the_adjoint_of_synthesis_and_l_bounds_them(channels, size, height, width):
    torch.manual_seed(0)
    filters, y, z = (
        torch.randn(4, channels, size, size),
        torch.randn(1, channels, height, width),
        torch.randn(1, 4, height, width),
    )
    assert_close(
        (convolution.synthesise(z, filters) * y).sum(),
        (z * convolution.analyse(y, filters)).sum(),
        atol=1e-3,
        rtol=1e-4,
    )
    matrix = convolution.synthesise(torch.eye(z.numel()).view(-1, *z.shape[1:]), filters).flatten(1)
    assert torch.linalg.matrix_norm(matrix, 2) ** 2 <= convolution.lipschitz(filters)


def test_convolutional_codes_meet_the_optimality_conditions():
    model = ConvSparseCoding(ConvolutionalConfig(3, 8, atoms=3, iterations=600)).requires_grad_(False)
    z = model.encode(y := torch.randn(1, 1, 8, 8))
    pull = convolution.analyse(y - convolution.synthesise(z, model.dictionary), model.dictionary)
    assert z.any()
    assert_close(pull[z != 0], 0.5 * z[z != 0].sign(), atol=2e-3, rtol=0)
    assert pull.abs().max() <= 0.502


@pytest.mark.parametrize("floor", [None, 0.3])
def test_whitening_gives_unit_covariance_and_can_be_undone(floor):
    patches, whitening = Photos([CAT]).crops(5000, 5)[:, 0], Whitening(5, 24, 1.0, floor)
    whitening.fit(patches)
    y = whitening(patches)
    assert_close(y.T @ y / len(y), torch.eye(24), atol=0.05, rtol=0)
    assert_close(whitening.undo(y, patches), patches, atol=1e-4, rtol=0)


def test_crops_are_windows_of_the_images_that_are_large_enough():
    images = [np.arange(30, dtype=np.uint8).reshape(5, 6), np.full((2, 9), 200, np.uint8)]
    found = {tuple((255 * crop).round().flatten().tolist()) for crop in Photos(images).crops(500, 3)}
    assert found == {tuple(images[0][i : i + 3, j : j + 3].ravel()) for i in range(3) for j in range(4)}


def test_a_folder_of_photos_is_split_and_not_credited_as_bsd(tmp_path):
    from family_data.sparse import training_data

    splits = Splits.of(training_data("", tmp_path), BSD, True)
    assert (len(splits.train), len(splits.validation), splits.split, splits.on_dataset) == (3, 1, "validation", False)


@pytest.mark.parametrize("settings", [{"encoder": "tanh"}, {"encoder": "alista", "depth": 3, "form": "two-stage"}])
def test_training_lowers_the_code_error_of_the_other_encoders(settings):
    settings |= {"patch_size": 5, "components": 12, "atoms": 24, "dictionary_batches": 5}
    errors = [
        zoo.train("psd-bsd", SAMPLES, steps=steps, **settings).measurement.results["code_error"] for steps in (1, 19)
    ]
    assert errors[1] < errors[0]


def test_the_planted_benchmark_gives_the_known_errors_of_ista_and_fista(monkeypatch):
    monkeypatch.setattr("zoo.models.sparse.planted.SCORED_SIGNALS", 300)
    results = PlantedRecovery(PlantedConfig()).evaluate()
    assert (results["ista_nmse"], results["fista_nmse"]) == pytest.approx((-5.3, -10.3), abs=0.2)


def test_measurements_come_from_a_file_and_bad_ones_are_refused(tmp_path):
    model = PlantedRecovery(PlantedConfig(10, 20, depth=2))
    np.save(tmp_path / "y.npy", y := model.plant(3)[0].numpy())
    assert np.array_equal(model.predict(tmp_path / "y.npy"), model.predict(y))
    for bad, message in [(y[:, :9], r"\(3, 9\)"), (y * np.nan, "finite"), (SAMPLES / "cat.jpg", "cannot read")]:
        with pytest.raises(zoo.ZooError, match=message):
            model.predict(bad)


def test_predict_codes_each_patch_where_it_lies():
    model, image = zoo.from_pretrained("psd-bsd"), CAT[:40, :50]
    codes, patch = model.predict(image, stride=5), torch.from_numpy(image[10:22, 15:27, 0]) / 255
    assert codes.shape == (6, 8, 256)
    assert_close(torch.from_numpy(codes[2, 3]), model(patch[None, None])[0], atol=1e-4, rtol=0)


def test_a_reconstruction_is_near_the_image_at_any_size():
    image = CAT[50:91, 60:113]
    picture = np.asarray(zoo.from_pretrained("sparse-bsd").reconstruct(image))
    assert (picture - image[..., 0].astype(float)).std() < 0.4 * image.std()


@pytest.mark.parametrize("name", ["sparse-bsd", "convsparse-bsd"])
@pytest.mark.parametrize(
    ("image", "message"),
    [
        (CAT[:5, :60], "60x5, smaller than a patch"),
        (np.full((40, 40), 0.5), "constant"),
        (np.full((40, 40), np.nan), "nan"),
    ],
)
def test_bad_images_are_refused(name, image, message):
    with pytest.raises(zoo.ZooError, match=message):
        zoo.from_pretrained(name).predict(image)


def test_a_result_too_large_for_memory_is_refused():
    with pytest.raises(zoo.ZooError, match="raise the stride"):
        zoo.from_pretrained("psd-bsd").predict(np.tile(CAT, (9, 9, 1)), stride=1)
