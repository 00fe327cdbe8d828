"""A party's half of a trained model, and its one safetensors file."""

import hashlib
from dataclasses import dataclass, field
from typing import Self

import orjson
import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ninefold.errors import NinefoldError
from ninefold.learn.features import Encoder
from ninefold.learn.metrics import Metrics
from ninefold.learn.network import Bottom, LeadNetwork
from ninefold.spec.job import Train
from ninefold.spec.table import Kind
from ninefold.storage.base import Storage
from ninefold.work.outcome import ModelHalf
from ninefold.work.step import Step

FORMAT = 1

JOINT, OWN = "joint", "own"
"""The parts of a model: this party's half of the split network, and the lead's model without partners."""


@dataclass
class Model:
    origin: str
    """Names the training, and is the same in all halves."""
    parties: list[str]
    settings: Train
    encoders: dict[str, Encoder] = field(default_factory=dict)
    weights: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def begin(cls, step: Step, settings: Train) -> Self:
        return cls(f"{step.folders.job}-{step.terms.digest()}", step.terms.parties, settings)

    def add(self, part: str, encoder: Encoder, network: nn.Module) -> None:
        self.encoders[part] = encoder
        self.weights |= network.state_dict(prefix=f"{part}.")

    def lead_network(self, part: str) -> LeadNetwork:
        network = LeadNetwork(self.encoders[part], self.settings, len(self.parties) - 1 if part == JOINT else 0)
        network.load_state_dict(self._weights_of(part))
        return network

    def bottom(self, party: str) -> Bottom:
        bottom = Bottom(self.encoders[JOINT], self.settings, self.parties.index(party))
        bottom.load_state_dict(self._weights_of(JOINT))
        return bottom

    def weights_sha256(self) -> str:
        digest = hashlib.sha256()
        for name, weight in sorted(self.weights.items()):
            digest.update(f"{name} {list(weight.shape)}\n".encode())
            digest.update(weight.numpy().astype("<f4").tobytes())
        return digest.hexdigest()

    def save(self, storage: Storage, path: str, features: dict[str, Kind], metrics: Metrics) -> ModelHalf:
        about = {
            "format": FORMAT,
            "origin": self.origin,
            "parties": self.parties,
            "settings": self.settings.model_dump(),
            "encoders": self.encoders,
        }
        # As a tensor, since vocabularies can outgrow the limit on a safetensors header.
        described = torch.frombuffer(bytearray(orjson.dumps(about)), dtype=torch.uint8)
        with storage.create(path) as file:
            file.write(safetensors.torch.save(self.weights | {"about": described}))
        return ModelHalf(path=path, weights_sha256=self.weights_sha256(), features=features, metrics=metrics)

    @classmethod
    def load(cls, storage: Storage, half: ModelHalf) -> Self:
        unusable = "it could not load its half of the model"
        damaged = NinefoldError(
            f"The model file {half.path} is missing or damaged. Restore it, or train the model again.", public=unusable
        )
        try:
            with storage.open(half.path) as file:
                weights = safetensors.torch.load(file.read())
            about = orjson.loads(weights.pop("about").numpy().tobytes())
            if about["format"] != FORMAT:
                raise NinefoldError(
                    f"{half.path} has format {about['format']}, which needs a later release of Ninefold.",
                    public=unusable,
                )
            encoders = {part: Encoder(**encoder) for part, encoder in about["encoders"].items()}
            model = cls(about["origin"], about["parties"], Train(**about["settings"]), encoders, weights)
        except (FileNotFoundError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
            raise damaged from None
        if model.weights_sha256() != half.weights_sha256:
            raise damaged
        return model

    def _weights_of(self, part: str) -> dict[str, Tensor]:
        prefix = f"{part}."
        return {name.removeprefix(prefix): weight for name, weight in self.weights.items() if name.startswith(prefix)}
