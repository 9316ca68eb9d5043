"""Settings of behavioural cloning."""

from typing import Any, ClassVar, Literal, override

from tf_agents_lite.settings.base import Fraction, Positive, Weight, setting
from tf_agents_lite.settings.on_policy import SequenceSettings


class BCSettings(SequenceSettings):
    """The settings of behavioural cloning."""

    continuous_loss: Literal["squared_error", "likelihood"] = setting(
        "squared_error", "Loss of continuous actions; discrete ones use cross-entropy."
    )
    noise_floor: Weight = setting(
        0.2, "With `squared_error`, the minimum standard deviation of sampled actions, scaled to [-1, 1]."
    )
    label_smoothing: Fraction = setting(
        0.05,
        "Fraction of each discrete target that is spread over the allowed actions, so that fine-tuning explores.",
        lt=1,
    )
    dropout: Fraction = setting(0.0, "Fraction of each hidden layer that is dropped, in training only.", lt=1)
    validation_fraction: Fraction = setting(
        0.1, "Fraction of the steps that is held out to select the best policy; 0 keeps the last.", le=0.5
    )
    validate_every: Positive = setting(100, "Updates between validations; a tenth of that until the first.")

    defaults: ClassVar[dict[str, Any]] = dict(
        hidden_sizes=(128, 128), batch_size=128, learning_rate=1e-3, sequence_length=32, report_every=500
    )

    @override
    def find_inactive_settings(self) -> dict[str, str]:
        names = "num_envs", "discount", "env_workers", "ray_workers", "clip_rewards", "episodic_life"
        return super().find_inactive_settings() | dict.fromkeys(names, "in behavioural cloning")
