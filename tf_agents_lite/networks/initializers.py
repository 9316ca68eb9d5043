"""Seeded, float32 construction of Keras layers, whatever the process's random state and dtype policy are."""

import contextlib
import contextvars
import random
import threading
from collections.abc import Iterator

import keras

# None leaves seeding to Keras, which draws from Python's global generator.
_generator: contextvars.ContextVar[random.Random | None] = contextvars.ContextVar("generator", default=None)
_global_generator_lock = threading.RLock()


@contextlib.contextmanager
def seed_initializers(seed: int, has_user_layers: bool = False) -> Iterator[None]:
    """Seeds the layers that this thread builds inside the block, and makes them float32.

    Args:
        seed: Gives the same weights as `random.seed(seed)`, from a private generator.
        has_user_layers: Whether the block runs user code that may build Keras's own layers.
    """
    user_layer_scope = seed_user_layers if has_user_layers else contextlib.nullcontext
    with _generator.set(random.Random(seed)), use_float32_layers(), user_layer_scope():
        yield


@contextlib.contextmanager
def seed_user_layers() -> Iterator[None]:
    """Continues the private sequence in Python's global generator, the only seed source of Keras's own layers."""
    if (generator := _generator.get()) is None:
        yield
        return
    with _global_generator_lock, _generator.set(None):
        global_state = random.getstate()
        random.setstate(generator.getstate())
        try:
            yield
        finally:
            generator.setstate(random.getstate())
            random.setstate(global_state)


@contextlib.contextmanager
def use_float32_layers() -> Iterator[None]:
    """Overrides Keras's dtype policy, which is thread-local and takes precedence over `floatx`."""
    previous_policy = keras.config.dtype_policy()
    keras.config.set_dtype_policy("float32")
    try:
        yield
    finally:
        keras.config.set_dtype_policy(previous_policy)


def build_orthogonal_initializer(gain: float = 1.0) -> keras.Initializer:
    generator = _generator.get()
    return keras.initializers.Orthogonal(gain, generator.randint(1, 10**9) if generator else None)  # Keras's range.
