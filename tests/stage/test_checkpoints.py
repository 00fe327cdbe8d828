"""Each race in the commit of a checkpoint, as a script. A state is b"PARTY STEP ATTEMPT", so a mix would show."""

import asyncio
import contextlib

import pytest

from ninefold.errors import NinefoldError, ProtocolError, StorageFull, TemporaryError
from ninefold.stage.channel import Peer
from ninefold.stage.checkpoints import Checkpoints
from ninefold.storage.folder import FolderStorage
from ninefold.v1.checkpoint_pb2 import Saved
from tests.support.steps import Wires, together

PARTIES = ("lead", "first", "second")


class Died(Exception):
    pass


class Disk(FolderStorage):
    """`faults` maps "write", "written" or "delete" to what is raised there."""

    def __init__(self, root):
        super().__init__(root)
        self.faults = {}

    def _pass(self, point):
        if point in self.faults:
            raise self.faults.pop(point)

    @contextlib.contextmanager
    def create(self, path):
        with super().create(path) as file:
            yield file
            self._pass("write")
        self._pass("written")

    def delete(self, path):
        self._pass("delete")
        super().delete(path)


class Attempt:
    def __init__(self, disks, number):
        self.number, self.wires = number, Wires()
        self.sides = {
            party: Checkpoints(
                disks[party],
                "checkpoints",
                number,
                self.wires.channel(party),
                lead=None if party == "lead" else Peer("lead"),
                partners=[Peer(partner) for partner in PARTIES[1:]],
                interval=0,
            )
            for party in PARTIES
        }

    def save_at(self, party, step):
        return self.sides[party].save(step, f"{party} {step} {self.number}".encode())

    async def save(self, step, parties=PARTIES):
        await together(*(self.save_at(party, step) for party in parties))

    async def begin_saving(self, step, parties):
        """Runs those parties until each waits for another, and returns them as tasks."""
        tasks = [asyncio.create_task(self.save_at(party, step)) for party in parties]
        for _ in range(10):
            await asyncio.sleep(0)
        return tasks

    async def restore(self):
        """The step and the attempt that all parties loaded, which must be the same."""
        states = await together(*(side.restore() for side in self.sides.values()))
        assert [state and state.split()[0].decode() for state in states] in ([None] * 3, list(PARTIES))
        (loaded,) = {state and tuple(map(int, state.split()[1:])) for state in states}
        return loaded


def kill(tasks):
    for task in tasks:
        task.cancel()


@pytest.fixture
def disks(tmp_path):
    return {party: Disk(tmp_path / party) for party in PARTIES}


@pytest.fixture
async def first(disks):
    """An attempt that has committed step 10."""
    attempt = Attempt(disks, 1)
    assert await attempt.restore() is None
    await attempt.save(10)
    return attempt


async def test_a_commit_replaces_the_one_before_at_every_party(disks, first):
    await first.save(20)
    assert [disk.files("checkpoints") for disk in disks.values()] == [["checkpoints/20-1"]] * 3
    assert await Attempt(disks, 2).restore() == (20, 1)


async def test_partners_save_their_first_checkpoint_and_the_lead_never_does(disks):
    kill(await Attempt(disks, 1).begin_saving(10, PARTIES[1:]))
    assert await Attempt(disks, 2).restore() is None


async def test_one_partner_saves_and_the_other_dies_before_it_does(disks, first):
    kill(await first.begin_saving(20, ["lead", "first"]))
    assert await Attempt(disks, 2).restore() == (10, 1)


@pytest.mark.parametrize(
    ("party", "point", "survivor"),
    [
        pytest.param("first", "write", 10, id="a partner dies halfway through its file"),
        pytest.param("first", "written", 10, id="a partner dies between its file and saying so"),
        pytest.param("lead", "write", 10, id="the lead dies halfway through the commit"),
        pytest.param("lead", "written", 20, id="the lead dies between the commit and saying so"),
        pytest.param("lead", "delete", 20, id="the lead dies before removing the old checkpoint"),
        pytest.param("second", "delete", 20, id="a partner dies before removing the old checkpoint"),
    ],
)
async def test_a_crash_during_the_commit(disks, first, party, point, survivor):
    disks[party].faults[point] = Died()
    with pytest.raises(Died):
        await first.save(20)
    second = Attempt(disks, 2)
    assert await second.restore() == (survivor, 1)
    await second.save(30)
    assert [disk.files("checkpoints") for disk in disks.values()] == [["checkpoints/30-2"]] * 3


@pytest.mark.parametrize("party", ["lead", "first"])
async def test_a_full_disk_harms_no_earlier_checkpoint(disks, first, party):
    disks[party].faults["write"] = OSError(28, "No space left on device")
    with pytest.raises(StorageFull):
        await first.save(20)
    assert await Attempt(disks, 2).restore() == (10, 1)


async def test_a_step_saved_by_two_attempts_never_mixes_their_halves(disks, first):
    kill(await first.begin_saving(20, PARTIES[1:]))
    second = Attempt(disks, 2)
    await second.restore()
    await second.save(20)
    assert await Attempt(disks, 3).restore() == (20, 2)


@pytest.mark.parametrize(("later_steps", "survivor"), [([], (20, 1)), ([20], (20, 2)), ([20, 30], (30, 2))])
async def test_a_frozen_lead_wakes_and_commits_after_a_new_attempt_has_begun(disks, first, later_steps, survivor):
    kill(await first.begin_saving(20, PARTIES[1:]))
    second = Attempt(disks, 2)
    assert await second.restore() == (10, 1)
    for step in later_steps:
        await second.save(step)
    await first.save_at("lead", 20)
    assert await Attempt(disks, 3).restore() == survivor


async def test_a_frozen_partner_wakes_to_an_old_commit_and_removes_nothing_newer(disks, first):
    frozen = await first.begin_saving(20, PARTIES[1:])
    held, first.wires.carry = [], lambda *message: asyncio.sleep(0, held.append(message))
    await first.save_at("lead", 20)
    second = Attempt(disks, 2)
    assert await second.restore() == (20, 1)
    await second.save(30)
    for message in held:
        await Wires.carry(first.wires, *message)
    await asyncio.gather(*frozen)
    assert await Attempt(disks, 3).restore() == (30, 2)


async def test_a_frozen_attempt_commits_between_the_leads_choice_and_a_partners_load(disks, first):
    frozen = await first.begin_saving(20, PARTIES[1:])
    second = Attempt(disks, 2)
    await second.sides["lead"].restore()
    await asyncio.gather(first.save_at("lead", 20), *frozen)
    with pytest.raises(TemporaryError):
        await second.sides["first"].restore()
    assert await Attempt(disks, 3).restore() == (20, 1)


async def test_a_partner_that_saved_another_step_is_not_committed(disks, first):
    for partner in PARTIES[1:]:
        await first.wires.channel(partner).send(Peer("lead"), Saved(step=21))
    with pytest.raises(ProtocolError):
        await first.save_at("lead", 20)
    assert await Attempt(disks, 2).restore() == (10, 1)


@pytest.mark.parametrize("harm", [lambda path: path.write_bytes(path.read_bytes()[:-1]), lambda path: path.unlink()])
async def test_a_damaged_checkpoint_is_never_loaded(disks, first, tmp_path, harm):
    harm(tmp_path / "first/checkpoints/10-1")
    with pytest.raises(NinefoldError, match="missing or damaged"):
        await Attempt(disks, 2).restore()
