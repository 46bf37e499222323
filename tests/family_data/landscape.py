from .energy import write_digits


def training_data(recipe, folder):
    return None if recipe == "spin-glass" else write_digits(folder)
