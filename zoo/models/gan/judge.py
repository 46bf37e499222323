"""The classifier that names generated images. It learns from real ones alone, and no GAN learns from it."""

from dataclasses import replace

from zoo.core.record import Dataset
from zoo.data.feed import Feed
from zoo.models.swwae.config import SWWAEConfig
from zoo.models.swwae.fitting import Stages
from zoo.models.swwae.recipes import STL10

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
CIFAR10 = Dataset(
    name="CIFAR-10",
    hub_id="uoft-cs/cifar10",
    folder="cifar10",
    credit="Krizhevsky, Nair and Hinton, 2009",
    terms="No licence is known. The authors ask for a citation.",
    license="other",
    sizes={"train": 50000, "test": 10000},
)
LOSSY_COPY = "It was trained and scored on a lossy copy of CIFAR-10 (WebP, quality 85)."

CONVNET = replace(
    STL10,
    name="convnet-cifar10",
    config=SWWAEConfig(
        architecture="(16)3c-2p-(48)3c-2p-(64)3c-(64)3c-2p-(96)3c-(96)3c-10fc",
        labels=CLASSES,
        image_size=32,
        batch_norm=True,
        label_smoothing=0.1,
        decoder=False,
    ),
    feed=Feed(flip=True, least_area=0.8),
    training=Stages(steps=1500, batch_size=128, optimizer="muon", learning_rate=0.01, weight_decay=0.1, compile=False),
    dataset=CIFAR10,
    published=None,
    limits=("It is a small, briefly trained network, whose job is to name the samples of lapgan-cifar10.", LOSSY_COPY),
    tiny={"architecture": "(8)3c-2p-10fc", "image_size": 8, "batch_size": 8},
)
