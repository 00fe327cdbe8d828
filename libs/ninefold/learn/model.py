"""A party's half of a trained model, and its one safetensors file."""

import hashlib
from dataclasses import asdict, dataclass, field
from typing import Protocol, Self

import orjson
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from ninefold.errors import Damaged, InputError, NinefoldError
from ninefold.learn.devices import storable
from ninefold.learn.encoder import Encoder
from ninefold.learn.metrics import Metrics
from ninefold.learn.network import Bottom, Design, LeadNetwork
from ninefold.learn.objectives import OBJECTIVES, Objective
from ninefold.learn.policy.objective import Choices
from ninefold.learn.recall.towers import Towers
from ninefold.learn.team import ALONE, Team
from ninefold.spec.job import Train
from ninefold.spec.table import Kind
from ninefold.storage.base import Storage
from ninefold.work.outcome import ModelHalf
from ninefold.work.step import Step

FORMAT = 3
"""Format 2 is the same under `plain`, and format 1 a binary MLP on numbers and categories."""

JOINT, OWN = "joint", "own"
"""The parts of a model: this party's half of the split network, and the lead's model without partners."""


class Holder(Protocol):
    """A step, or a replica that serves."""

    @property
    def storage(self) -> Storage: ...

    @property
    def modules(self) -> dict[str, str]: ...


@dataclass
class Model:
    origin: str
    """Names the training, and is the same in all halves."""
    parties: list[str]
    design: Design
    objective: Objective
    """A partner's says nothing."""
    encoders: dict[str, Encoder] = field(default_factory=dict)
    weights: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def begin(cls, step: Step, design: Design, objective: Objective, version: int | None = None) -> Self:
        """A job that makes several versions gives the number of each."""
        origin = f"{step.folders.job}-{step.terms.digest()}" + (f"-{version}" if version else "")
        return cls(origin, step.terms.parties, design, objective)

    @classmethod
    def to_start_from(cls, step: Step, design: Design, classes: list[str]) -> Self | None:
        """For a warm start, the last version, which must have the same shape."""
        if step.stored_model is None or not design.settings.warm_start:
            return None
        model = cls.load(step, step.stored_model)
        keys = {"task", "model", "embedding", "bottom", "top"}
        # Weights that have met other labels would bring those into the gradients.
        if design.settings.protection == "dp" or model.design.settings.protection == "encrypted":
            keys |= {"protection", "epsilon"}
        before, now = (one.settings.model_dump(include=keys) for one in (model.design, design))
        for key in now:
            if before[key] != now[key]:
                cause = f"the last version has another `{key}`"
                raise InputError(f"Cannot start warm: {cause}. Change it back, or remove `warm_start`.", public=cause)
        if model.objective.classes != classes or model.design.module != design.module:
            raise InputError(
                "Cannot start warm: the last version has other classes or another module. Remove `warm_start`."
            )
        return model

    def add(self, part: str, encoder: Encoder, weights: dict[str, Tensor]) -> None:
        self.encoders[part] = encoder
        self.weights |= {f"{part}.{name}": weight for name, weight in storable(weights).items()}

    def lead_network(self, part: str) -> LeadNetwork:
        shape = self.encoders[part], self.design, len(self.parties) - 1 if part == JOINT else 0
        recalls = self.design.settings.task == "recall"
        network = Towers(*shape, len(self.objective.classes), None) if recalls else LeadNetwork(*shape)
        network.load_state_dict(self.weights_of(part), assign=True)
        return network.to(self.design.team.device).eval()

    def bottom(self, party: str) -> Bottom:
        bottom = Bottom(self.encoders[JOINT], self.design, self.parties.index(party))
        bottom.load_state_dict(self.weights_of(JOINT), assign=True)
        return bottom.to(self.design.team.device).eval()

    def weights_sha256(self) -> str:
        digest = hashlib.sha256()
        for name, weight in sorted(self.weights.items()):
            digest.update(f"{name} {list(weight.shape)}\n".encode())
            exactly = self.design.settings.protection == "encrypted" and not weight.is_floating_point()
            digest.update(weight.numpy().astype("<i8" if exactly else "<f4", copy=False).ravel().data)
        return digest.hexdigest()

    def save(self, storage: Storage, path: str, features: dict[str, Kind], metrics: Metrics) -> ModelHalf:
        about = {
            "format": FORMAT,
            "origin": self.origin,
            "parties": self.parties,
            "settings": self.design.settings.model_dump(),
            "outputs": self.design.outputs,
            "module": self.design.module,
            "objective": asdict(self.objective),
            "encoders": {part: encoder.describe() for part, encoder in self.encoders.items()},
        }
        # As a tensor, since vocabularies can outgrow the limit on a safetensors header.
        described = torch.frombuffer(bytearray(orjson.dumps(about)), dtype=torch.uint8)
        with storage.create(path) as file:
            file.write(safetensors.torch.save(self.weights | {"about": described}))
        return ModelHalf(
            task=self.design.settings.task,
            settings=self.design.settings,
            path=path,
            weights_sha256=self.weights_sha256(),
            features=features,
            metrics=metrics,
        )

    @classmethod
    def load(cls, step: Holder, half: ModelHalf, team: Team = ALONE) -> Self:
        unusable = "it could not load its half of the model"
        damaged = NinefoldError(
            f"The model file {half.path} is missing or damaged, or is not that version's. Restore it, or train the "
            "model again.",
            public=unusable,
        )
        try:
            with step.storage.open(half.path) as file:
                weights = safetensors.torch.load(file.read())
            about = orjson.loads(weights.pop("about").numpy().tobytes())
            if about["format"] > FORMAT:
                raise NinefoldError(
                    f"{half.path} has format {about['format']}, which needs a later release of Ninefold.",
                    public=unusable,
                )
            encoders = {part: Encoder.described(encoder) for part, encoder in about["encoders"].items()}
            design = Design(Train(**about["settings"]), about.get("outputs", 1), about.get("module"), team)
            objective = (OBJECTIVES | {"policy": Choices})[design.settings.task](**about.get("objective", {}))
            model = cls(about["origin"], about["parties"], design, objective, encoders, weights)
        except (Damaged, FileNotFoundError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
            raise damaged from None
        if model.weights_sha256() != half.weights_sha256:
            raise damaged
        if design.module is not None and design.module not in step.modules.values():  # a file names no code to run
            raise InputError(f"The model needs the module {design.module}. List it under [modules] in party.toml.")
        return model

    def weights_of(self, part: str) -> dict[str, Tensor]:
        prefix = f"{part}."
        return {name.removeprefix(prefix): weight for name, weight in self.weights.items() if name.startswith(prefix)}
