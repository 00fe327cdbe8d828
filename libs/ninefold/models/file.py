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
from ninefold.evaluation.metrics import Metrics
from ninefold.jobs.policy.objective import PolicyObjective
from ninefold.models.recall.towers import Towers
from ninefold.nn.devices import storable
from ninefold.nn.encoder import Encoder
from ninefold.nn.network import Bottom, Design, LeadNetwork
from ninefold.nn.objectives import OBJECTIVES, Objective
from ninefold.nn.process_group import ALONE, ProcessGroup
from ninefold.spec.table import Kind
from ninefold.spec.training import Training
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import ModelHalf
from ninefold.storage.base import Storage

FORMAT = 4
"""Format 3 has no one-pass models, and under `encrypted` was trained step by step. Format 2 is the same under `plain`,
and format 1 a binary MLP on numbers and categories."""

JOINT, OWN = "joint", "own"
"""The parts of a model: this party's half of the split network, and the lead's model without partners."""
OTHER_CLASSES = "the last version has other classes"
_SHARES = "shares."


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
    shares: dict[str, Tensor] = field(default_factory=dict)
    """Under `encrypted`, by partner: this party's share of its layer. A stream's first versions have none."""
    stepwise: bool = False
    """It is under `encrypted` in format 3, and so a split network whose cut layers are the partners' layers."""

    @property
    def one_pass(self) -> bool:
        return self.design.settings.level.one_pass and not self.stepwise

    @property
    def has_layers(self) -> bool:
        return self.one_pass and bool(self.shares)

    @property
    def numbers(self) -> int:
        """The most that a partner contributes when a row is scored."""
        if self.one_pass:
            return max((share.shape[2] for share in self.shares.values()), default=0)
        return self.design.cut_width

    @classmethod
    def begin(cls, context: StageContext, design: Design, objective: Objective, version: int | None = None) -> Self:
        """A job that makes several versions gives the number of each, unless its partners' halves are all the same."""
        origin = f"{context.folders.job}-{context.terms.digest()}"
        if version and not design.settings.level.one_pass:
            origin += f"-{version}"
        return cls(origin, context.terms.parties, design, objective)

    @classmethod
    def to_start_from(cls, context: StageContext, design: Design) -> Self | None:
        """For a warm start, the last version, which must have the same shape."""
        if context.stored_model is None or not design.settings.warm_start:
            return None
        model = cls.load(context, context.stored_model)
        keys, level = {"task", "model", "embedding", "bottom", "top"}, design.settings.level
        # Weights that have met other labels would bring those into the gradients. A layer cannot become a bottom.
        if level.randomises_labels or (model.design.settings.level.one_pass and not level.one_pass):
            keys |= {"protection", "epsilon"}
        if model.has_layers and model.numbers > design.cut_width:
            keys.add("cut_width")
        before, now = (one.settings.model_dump(include=keys) for one in (model.design, design))
        for key in now:
            if before[key] != now[key]:
                cause = f"the last version has another `{key}`"
                raise InputError(f"Cannot start warm: {cause}. Change it back, or remove `warm_start`.", public=cause)
        if model.design.module != design.module:
            raise InputError("Cannot start warm: the last version has another module. Remove `warm_start`.")
        return model

    def add(self, part: str, encoder: Encoder, weights: dict[str, Tensor]) -> None:
        self.encoders[part] = encoder
        self.weights |= {f"{part}.{name}": weight for name, weight in storable(weights).items()}

    def lead_network(self, part: str) -> LeadNetwork:
        shape = self.encoders[part], self.design, len(self.parties) - 1 if part == JOINT and not self.one_pass else 0
        recalls = self.design.settings.task == "recall"
        network = Towers(*shape, len(self.objective.classes), None) if recalls else LeadNetwork(*shape)
        weights = {name: weight for name, weight in self.weights_of(part).items() if name != "source_shares"}
        network.load_state_dict(weights, assign=True)
        return network.to(self.design.group.device).eval()

    def bottom(self, party: str) -> Bottom:
        bottom = Bottom(self.encoders[JOINT], self.design, self.parties.index(party))
        bottom.load_state_dict(self.weights_of(JOINT), assign=True)
        return bottom.to(self.design.group.device).eval()

    def weights_sha256(self) -> str:
        return _sha256(self.weights, exactly=self.design.settings.level.one_pass)

    def shares_sha256(self) -> str | None:
        return _sha256(self.shares, exactly=True) if self.one_pass else None

    def save(self, storage: Storage, path: str, features: dict[str, Kind], metrics: Metrics) -> ModelHalf:
        settings = self.design.settings
        if self.one_pass:
            settings = settings.model_copy(update={"cut_width": settings.most_numbers})
        about = {
            "format": FORMAT,
            "origin": self.origin,
            "parties": self.parties,
            "settings": settings.model_dump(),
            "outputs": self.design.outputs,
            "module": self.design.module,
            "lead_width": self.design.lead_width,
            "objective": asdict(self.objective),
            "encoders": {part: encoder.describe() for part, encoder in self.encoders.items()},
        }
        # As a tensor, since vocabularies can outgrow the limit on a safetensors header.
        described = torch.frombuffer(bytearray(orjson.dumps(about)), dtype=torch.uint8)
        shares = {_SHARES + partner: share for partner, share in self.shares.items()}
        with storage.create(path) as file:
            file.write(safetensors.torch.save(storable(self.weights | shares) | {"about": described}))
        return ModelHalf(
            task=settings.task,
            settings=settings,
            path=path,
            weights_sha256=self.weights_sha256(),
            shares_sha256=self.shares_sha256(),
            features=features,
            metrics=metrics,
        )

    @classmethod
    def load(cls, step: Holder, half: ModelHalf, group: ProcessGroup = ALONE) -> Self:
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
            settings = Training(**about["settings"]).as_stored()
            design = Design(settings, about.get("outputs", 1), about.get("module"), group, about.get("lead_width"))
            objective = (OBJECTIVES | {"policy": PolicyObjective})[design.settings.task](**about.get("objective", {}))
            shares = {
                name.removeprefix(_SHARES): weights.pop(name) for name in list(weights) if name.startswith(_SHARES)
            }
            model = cls(about["origin"], about["parties"], design, objective, encoders, weights, shares)
            if about["format"] < 4 and settings.level.one_pass:
                model.stepwise, model.shares = True, _stepwise_shares(weights, model.parties[1:])
        except (Damaged, FileNotFoundError, safetensors.SafetensorError, KeyError, TypeError, ValueError):
            raise damaged from None
        if (model.weights_sha256(), model.shares_sha256()) != (half.weights_sha256, half.shares_sha256):
            raise damaged
        if design.module is not None and design.module not in step.modules.values():  # a file names no code to run
            raise InputError(f"The model needs the module {design.module}. List it under [modules] in party.toml.")
        return model

    def weights_of(self, part: str) -> dict[str, Tensor]:
        prefix = f"{part}."
        return {name.removeprefix(prefix): weight for name, weight in self.weights.items() if name.startswith(prefix)}


def start_afresh(cause: str, settings: Training) -> str:
    """For a lead whose labels no longer suit the version to start from. It returns a warning in one pass, where a
    failure would tell partners of the labels, and otherwise raises InputError."""
    if not settings.level.one_pass:
        raise InputError(f"Cannot start warm: {cause}. Remove `warm_start`.")
    return f"The lead's networks did not start warm: {cause}. To fit the partners' layers anew, remove `warm_start`."


def _sha256(tensors: dict[str, Tensor], *, exactly: bool) -> str:
    """Unless `exactly`, whole numbers are hashed as float32, as the stored hashes of split networks are."""
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {list(tensor.shape)}\n".encode())
        whole = exactly and not tensor.is_floating_point()
        digest.update(tensor.numpy().astype("<i8" if whole else "<f4", copy=False).ravel().data)
    return digest.hexdigest()


def _stepwise_shares(weights: dict[str, Tensor], partners: list[str]) -> dict[str, Tensor]:
    """As layers of one fold. A partner's file does not say which partner it is, so it gives its share for each."""
    if f"{JOINT}.share" in weights:
        return dict.fromkeys(partners, weights[f"{JOINT}.share"][None])
    return dict(zip(partners, weights[f"{JOINT}.source_shares"][:, None], strict=True))
