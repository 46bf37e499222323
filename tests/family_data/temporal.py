from PIL import Image

from zoo.data.images import SAMPLES


def pan(count, start=0, size=(40, 36)):
    """Frames of a window that slides over the cat."""
    photo = Image.open(SAMPLES / "cat.jpg").convert("L").resize((150, 100))
    return [photo.crop((start + t, start, start + t + size[0], start + size[1])) for t in range(count)]


def write_frames(folder, frames):
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(frames, 1):
        frame.save(folder / f"{number}.png")
    return folder


def training_data(recipe, folder):
    for number, name in enumerate(["train/a", "train/b", "test/c"]):
        write_frames(folder / name, pan(8, 20 * number))
    return folder


def inputs(name, folder):
    write_frames(folder, pan(2))
    pan(1)[0].save(folder / "photo.jpg")
    return ["1.png", "2.png", "--output", "next.png"] if name.startswith("linearize") else ["photo.jpg"]
