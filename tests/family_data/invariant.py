from .sparse import inputs, training_data

__all__ = ["inputs", "training_data"]
