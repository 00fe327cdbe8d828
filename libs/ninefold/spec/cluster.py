"""The settings that share a party's machines: its teams, and its Kubernetes cluster."""

from typing import Annotated

from pydantic import Field

from ninefold.spec.section import Section, Title

Text = Annotated[str, Field(min_length=1)]
Weight = Annotated[float, Field(ge=0, le=1000)]


class Team(Section):
    share: Annotated[float, Field(ge=0, le=1)]
    borrow: bool = True
    data: list[Title] = []
    """The data sets whose jobs are this team's, unless they name another."""


class Placement(Section):
    affinity: Weight = 1
    mixed: Weight = 1
    cool: Weight = 1

    @property
    def steers(self) -> bool:
        return bool(self.affinity or self.mixed or self.cool)


class KubernetesSettings(Section):
    namespace: Annotated[str, Field(pattern=r"^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$")]
    image: Text
    trainer_image: Text | None = None
    pod_file: Text | None = None
    kubeconfig: Text | None = None
    host_network: bool = False
    rack_label: Text = "topology.kubernetes.io/rack"
    gpu_resource: Text = "nvidia.com/gpu"
    start_seconds: Annotated[float, Field(gt=0)] = 600
    placement: Placement = Placement()
