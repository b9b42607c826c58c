"""Feature options, under Kaldi's names and with its defaults, except that dither is off."""

from functools import lru_cache
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from subtools.options import Options

# Kaldi accepts these. Here audio is always resampled, and the others do not touch the values.
WITHOUT_EFFECT = ("allow_downsample", "allow_upsample", "debug_mel", "max_feature_vectors", "verbose", "print_args")


class MelOptions(Options):
    """What fbank and MFCC share. Times are in milliseconds and frequencies in hertz."""

    sample_frequency: float = Field(16000, ge=1000, le=768_000)
    channel: int = Field(-1, ge=-1)
    min_duration: float = Field(0, ge=0)  # Seconds.
    frame_length: float = Field(25, gt=0, le=1000)
    frame_shift: float = Field(10, gt=0, le=1000)
    snip_edges: bool = True
    dither: float = Field(0, ge=0)
    remove_dc_offset: bool = True
    preemphasis_coefficient: float = Field(0.97, ge=0, le=1)
    window_type: Literal["povey", "hamming", "hanning", "sine", "rectangular", "blackman"] = "povey"
    blackman_coeff: float = 0.42
    round_to_power_of_two: bool = True
    num_mel_bins: int = Field(23, ge=3, le=1024)
    low_freq: float = Field(20, ge=0)
    high_freq: float = 0  # At or below 0, an offset from the Nyquist frequency.
    vtln_warp: float = Field(1, gt=0)
    vtln_low: float = 100
    vtln_high: float = -500
    use_energy: bool = False
    raw_energy: bool = True
    energy_floor: float = 0
    htk_compat: bool = False
    subtract_mean: bool = False
    output_format: Literal["kaldi"] = Field("kaldi", exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _drop_those_without_effect(cls, values: Any) -> Any:
        if isinstance(values, dict):
            return {name: value for name, value in values.items() if name not in WITHOUT_EFFECT}
        return values

    @model_validator(mode="after")
    def _check_sizes(self) -> Self:
        if self.shift < 1 or self.length < 4:
            raise ValueError("a frame needs at least 4 samples and a shift of at least 1")
        if self.fft_size % 2:
            raise ValueError(f"without round-to-power-of-two a frame needs an even length, not {self.length} samples")
        if not self.low_freq < self.top_freq <= self.sample_frequency / 2:
            raise ValueError(
                f"low-freq {self.low_freq:g} and high-freq {self.high_freq:g} "
                f"do not fit below the Nyquist frequency, {self.sample_frequency / 2:g}"
            )
        return self

    def _samples(self, milliseconds: float) -> int:
        return int(self.sample_frequency * 0.001 * float(np.float32(milliseconds)))  # Rounded as in Kaldi.

    @property
    def used_channel(self) -> int:
        return max(self.channel, 0)

    @property
    def length(self) -> int:
        return self._samples(self.frame_length)

    @property
    def shift(self) -> int:
        return self._samples(self.frame_shift)

    @property
    def fft_size(self) -> int:
        return 1 << (self.length - 1).bit_length() if self.round_to_power_of_two else self.length

    @property
    def top_freq(self) -> float:
        return self.high_freq if self.high_freq > 0 else self.sample_frequency / 2 + self.high_freq


class FbankOptions(MelOptions):
    type: Literal["fbank"] = "fbank"
    use_log_fbank: bool = True
    use_power: bool = True

    @property
    def dim(self) -> int:
        return self.num_mel_bins + self.use_energy


class MfccOptions(MelOptions):
    type: Literal["mfcc"] = "mfcc"
    use_energy: bool = True
    num_ceps: int = Field(13, ge=1)
    cepstral_lifter: float = 22

    @model_validator(mode="after")
    def _check_ceps(self) -> Self:
        if self.num_ceps > self.num_mel_bins:
            raise ValueError(f"num-ceps is {self.num_ceps}, but cannot exceed num-mel-bins, {self.num_mel_bins}")
        return self

    @property
    def dim(self) -> int:
        return self.num_ceps


FeatureOptions = Annotated[FbankOptions | MfccOptions, Field(discriminator="type")]


@lru_cache(maxsize=16)
def misfit(made: FeatureOptions, wanted: FeatureOptions, taker: str, harmless: tuple[str, ...] = ()) -> str | None:
    """Why features that were made with one set of options will not do for another, if they will not."""
    for name in ("type", *dict(wanted)):
        if name not in harmless and (found := getattr(made, name)) != (needed := getattr(wanted, name)):
            return f"the features were made with {name}={found}, but {taker} takes {needed}"
    return None
