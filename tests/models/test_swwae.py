from copy import deepcopy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch.testing import assert_close

import zoo
from tiny import swwae, write_class_folders
from zoo import ZooError
from zoo.data.images import SAMPLES
from zoo.data.store import Images
from zoo.models.swwae import classifier
from zoo.models.swwae.figures import printed
from zoo.models.swwae.layers import Convolution, normalised
from zoo.models.swwae.recipes import TINY_DIGITS

CAT = SAMPLES / "cat.jpg"
DIGITS = tuple("0123456789")


@pytest.mark.parametrize("beta", [None, 2.0])
@pytest.mark.parametrize("unpool", ["where", "switches", "mask", "upsample"])
@pytest.mark.parametrize("size", [(27, 27), (1, 1), (5, 18)])
def test_decode_restores_the_size(beta, unpool, size):
    model, pixels = swwae(beta=beta, unpool=unpool).eval(), torch.rand(2, 3, *size)
    decoded = model.decode(*model.encode(pixels))
    assert decoded.shape == pixels.shape
    assert decoded.isfinite().all()
    assert_close(model(pixels), model.head(model.encode(pixels)[0]))


@pytest.mark.parametrize("unpool", ["where", "switches", "mask"])
def test_loss_is_the_papers(unpool):
    model = swwae(
        architecture="(4)5c-2p-(6)3c-3p-2fc", batch_norm=False, head_grid=2, reconstruction_weight=3, unpool=unpool
    )
    pixels, labels = torch.rand(3, 3, 12, 12), torch.tensor([0, 1, 1])
    first, second = model.encoder[0], model.encoder[3]
    x0 = (pixels - model.mean) / model.std
    x1, where1 = F.max_pool2d(F.conv2d(x0, first.weight, first.bias, padding=2), 2, return_indices=True)
    x2, where2 = F.max_pool2d(F.conv2d(x1.relu(), second.weight, second.bias, padding=1), 3, return_indices=True)
    y1 = model.decoder["3"][0](F.max_unpool2d(x2.relu(), where2, 3)).relu()
    y0 = model.decoder["0"](F.max_unpool2d(y1, where1, 2))
    expected = {
        "nll": F.cross_entropy(model.head[-1](x2.relu().flatten(1)), labels),
        "reconstruction": 3 * (y0 - x0).square().mean(),
        "intermediate": 0.2 * (y1 - x1.relu()).square().mean(),
    }
    assert_close(model.loss({"pixels": pixels, "labels": labels}), expected)
    assert model.loss({"pixels": pixels}).keys() == {"reconstruction", "intermediate"}


def test_the_soft_mask_is_the_softmax_of_each_window():
    pool, x = swwae(beta=2.0, unpool="mask").encoder[2], torch.randn(1, 1, 2, 2)
    p = (2 * x).flatten().softmax(0)
    assert_close(pool.unpool(*pool(x)).flatten(), p * (p @ x.flatten()))


def test_consistency_counts_confident_guesses_and_averages_over_all():
    batch = {"weak": torch.rand(8, 3, 8, 8), "strong": torch.rand(8, 3, 8, 8)}
    model = swwae().eval()
    confidence, guess = model(batch["weak"]).softmax(1).max(1)
    threshold = confidence.sort().values[3:5].mean().item()
    strict = swwae(confidence=threshold).eval()
    strict.load_state_dict(model.state_dict())
    errors = F.cross_entropy(model(batch["strong"]), guess, reduction="none")
    assert_close(strict.loss(batch)["consistency"], errors[confidence > threshold].sum() / 8)


def test_the_ablation_with_no_decoder():
    model = swwae(decoder=False, l1_weight=0.1, conv_dropout=0.2, head_dropout=0.5)
    assert model.loss({"pixels": torch.rand(2, 3, 8, 8), "labels": torch.tensor([0, 1])}).keys() == {"nll", "l1"}
    with pytest.raises(ZooError, match="decoder"):
        model.decode(*model.encode(torch.rand(2, 3, 8, 8)))


@pytest.mark.parametrize(
    ("architecture", "size", "top"),
    [
        ("(64)5c-2p-(64)3c-2p-(64)3c-2p-10fc", 28, (64, 4, 4)),
        ("(128)5c-2p-(128)3c-(256)3c-2p-(256)3c-2p-10fc", 32, (256, 4, 4)),
        ("(64)5c-4p-(128)3c-3p-(256)3c-2p-(512)3c-2p-64fc-10fc", 96, (512, 2, 2)),
    ],
)
def test_the_papers_strings(architecture, size, top):
    model, pixels = swwae(architecture=architecture, labels=DIGITS).eval(), torch.rand(1, 3, size, size)
    assert model.encode(pixels)[0].shape[1:] == top
    assert model(pixels).shape == (1, 10)
    assert model.features(pixels).shape == (1, top[0])


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ("(8)3c-2x-2fc", "'2x'"),
        ("(8)4c-2fc", "odd"),
        ("(8)3c-(9)3r-2fc", "8 maps"),
        ("(8)3c-2p", "must end"),
        ("(8)3c-2fc-2p-2fc", "follow"),
        ("(8)3c-3fc", "3 classes.*2 labels"),
        ("(8)3c-" * 300 + "2fc", "at most 256"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_string_is_named(architecture, message):
    with pytest.raises(ZooError, match=message):
        swwae(architecture=architecture)


def scores(ranking):
    return {entry["label"]: entry["score"] for entry in ranking}


def test_an_image_gets_one_answer_in_every_form_and_company(monkeypatch):
    model = swwae(head_dropout=0.5).train()
    model.encoder[2].eval()
    before, alone = model.digest(), model.predict(CAT)
    monkeypatch.setattr(type(model), "_batch_size", 32)
    together = model.predict([SAMPLES / "rocket.jpg", *[str(CAT), CAT.read_bytes()] * 20])
    assert alone[0]["score"] >= alone[1]["score"]
    assert all(scores(ranking) == pytest.approx(scores(alone), abs=1e-5) for ranking in together[1:])
    picture = Image.open(CAT)
    assert model.predict(np.asarray(picture)[None]) == model.predict(iter([picture])) == [model.predict(picture)]
    assert (model.digest(), model.training, model.encoder[2].training) == (before, True, False)


def test_scores_are_the_same_through_the_cpu_loops(monkeypatch):
    model = swwae()
    images = Images.of(
        ((i % 2, torch.randint(256, (16, 16, 3), dtype=torch.uint8).numpy()) for i in range(40)), ("a", "b")
    )
    monkeypatch.setattr(type(model), "_batch_size", 32)
    eager = model.score(images)
    monkeypatch.setattr(classifier, "LOOPS_FROM_PIXELS", 1)
    assert model.score(images) == pytest.approx(eager, abs=1e-3)


def test_an_unreadable_image_among_others_keeps_its_place():
    with pytest.warns(UserWarning, match="absent.jpg"):
        assert [len(ranking) for ranking in swwae().predict([CAT, "absent.jpg", CAT])] == [2, 0, 2]
    with pytest.raises(ZooError, match=r"absent\.jpg"):
        swwae().predict("absent.jpg")


def test_bytes_are_refused_as_pixels():
    with pytest.raises(ZooError, match="uint8"):
        swwae()(torch.zeros(1, 3, 8, 8, dtype=torch.uint8))


def test_compiled_training_runs_the_triton_ops_and_agrees(triton_device):
    model = swwae(architecture="(4)3c-2p-2fc", batch_norm=False, beta=1.0).to(triton_device)
    batch = {"pixels": torch.rand(2, 3, 4, 4, device=triton_device)}
    exact = deepcopy(model).double()
    torch.compiler.reset()
    loss = torch.compile(model.loss, fullgraph=True, backend="inductor" if triton_device == "cuda" else "aot_eager")
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        loss(batch)["reconstruction"].backward()
    exact.loss({"pixels": batch["pixels"].double()})["reconstruction"].backward()
    ops = {f"zoo_kernels::phase_{op}{direction}" for op in ("pool", "unpool") for direction in ("", "_backward")}
    assert ops <= {event.key for event in profile.key_averages()}
    assert_close(model.encoder[0].weight.grad, exact.encoder[0].weight.grad.float(), atol=1e-3, rtol=1e-3)


def test_an_exported_classifier_needs_no_custom_op():
    model, pixels = swwae().eval(), torch.rand(40, 3, 16, 16)
    exported = torch.export.export(model, (pixels,))
    assert "zoo_kernels" not in exported.graph_module.code
    assert_close(exported.module()(pixels), model(pixels))


@pytest.mark.parametrize("size", [(12, 18), (7, 9)])
def test_predicting_without_gradients_pools_the_same(size):
    model, pixels = swwae(architecture="(4)3c-2p-(4)3c-3p-2fc").eval(), torch.rand(2, 3, *size)
    with torch.no_grad():
        quick = model(pixels)
    assert_close(quick, model(pixels))


@pytest.mark.parametrize(("paper", "ink"), [(255, 0), (0, 255), (190, 90), (60, 140)])
@pytest.mark.parametrize("on_a_page", [False, True])
def test_digits_are_read_in_any_ink_on_any_paper(paper, ink, on_a_page):
    digits = [*"023456789"]  # the font's 1 has a foot, which the card lists among its limits
    pages = [printed(digit).convert("L") for digit in digits]
    pages = [np.pad(x, ((10, 90), (200, 20)), "edge") if on_a_page else np.asarray(x.resize((28, 28))) for x in pages]
    pages = [np.interp(page, (page.min(), 255), (ink, paper)).astype(np.uint8) for page in pages]
    assert [best["label"] for (best,) in zoo.from_pretrained("swwae-mnist").predict(pages, top=1)] == digits


def test_after_pretraining_a_frozen_encoder_keeps_what_reconstruction_taught_it(tmp_path):
    def encoder(**settings):
        settings = TINY_DIGITS | {"pretraining_steps": 2, "frozen_encoder": True, "steps": 1} | settings
        return zoo.train("swwae-mnist", tmp_path, **settings).encoder.state_dict()

    write_class_folders(tmp_path)
    frozen = encoder()
    assert_close(encoder(steps=3), frozen, atol=0, rtol=0)
    for other in (encoder(frozen_encoder=False), encoder(pretraining_steps=1)):
        assert not torch.equal(other["0.weight"], frozen["0.weight"])


@pytest.mark.parametrize("side", [5, 90])  # with the norm after the filters, and folded into them
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (1, 2), (5, 2)])
def test_a_fixed_norm_gives_what_pytorchs_layers_do(side, size, stride):
    convolution, norm = Convolution(4, 6, size, bias=False, stride=stride), torch.nn.BatchNorm2d(6)
    for weight in norm.parameters():
        torch.nn.init.normal_(weight)
    y = torch.nn.Conv2d.forward(convolution, x := torch.randn(2, 4, side, side))
    shortcut = norm(y).flip(0).detach()
    assert_close(normalised(x, convolution, norm.eval(), shortcut), (norm(y) + shortcut).relu())
