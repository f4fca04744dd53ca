"""Hands each case to a free GPU of its kind, and to another if that one is lost."""

from collections import Counter, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Any, Self

from crossgemm.errors import InputError
from crossgemm.results.schema import Measurement, Row
from crossgemm.specs import Case
from crossgemm.suite.fleet.station import Briefing, Link, StationLost
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Environment, Losses, PlannedCase
from crossgemm.tuned.record import TuningRecord
from crossgemm.tuned.store import adopt_records, saved_records

ATTEMPTS = 3  # a case that takes down this many stations is the cause
OUTPUT_EVERY_S = 1.0


@dataclass(eq=False)
class Member:
    link: Link
    is_up: bool = True
    repeat: int | None = None  # the one that its station has begun
    losses_in_a_row: int = 0

    def measure(
        self, planned: PlannedCase, briefing: Briefing
    ) -> tuple[Measurement, list[TuningRecord]]:
        if self.repeat != briefing.repeat:
            self.link.call("brief", briefing)
            self.repeat = briefing.repeat
        return self.link.call("measure", planned)

    def go_down(self) -> None:
        self.link.kill()
        self.is_up, self.repeat = False, None
        self.losses_in_a_row += 1


@dataclass(eq=False)
class Crew:
    """The GPUs of one kind: the same device with the same software."""

    environment: Environment
    members: list[Member] = field(default_factory=list)
    losses: dict[Case, Losses] = field(default_factory=dict)

    def ask(self, method: str, *arguments: Any) -> Any:
        """As Supervisor.ask, of the first member that answers."""
        cause = ""
        for member in (one for one in self.members if one.is_up):
            try:
                return member.link.call("ask", method, *arguments)
            except StationLost as lost:
                member.go_down()
                cause = f": {lost}"
        raise InputError(f"every {self.environment.device.name} was lost while starting{cause}")

    def records(self) -> list[TuningRecord]:
        name = self.environment.device.name
        return [record for record in saved_records() if record.key.device == name]


class Fleet:
    """Threads only wait for stations. Every decision is made in the caller's thread."""

    def __init__(self, links: Sequence[Link], progress: Progress) -> None:
        self._links, self._progress = links, progress
        self._pool = ThreadPoolExecutor(len(links))
        # A member's case, or None while it restarts, which may outlast a repeat.
        self._running: dict[Future[Any], tuple[Crew, Member, PlannedCase | None]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        for link in self._links:
            link.kill()
        self._pool.shutdown()
        for link in self._links:
            link.close()

    def start(self) -> list[Crew]:
        """A GPU that cannot start is left out with a notice, unless none can."""
        futures = [self._launch(link) for link in self._links]
        self._wait_for_all(futures)
        crews: list[Crew] = []
        causes = {}
        for link, future in zip(self._links, futures, strict=True):
            try:
                environment: Environment = future.result()
                if link.has_gpu and environment.timer == "none":
                    raise StationLost("torch finds no GPU there")
            except (InputError, StationLost) as error:
                link.kill()
                causes[link] = error
                continue
            if all(crew.environment != environment for crew in crews):
                crews.append(Crew(environment))
            next(one for one in crews if one.environment == environment).members += [Member(link)]
        for link, cause in causes.items():
            if not crews:
                raise InputError(f"{link.name} cannot start: {cause}")
            self._progress.note(f"{link.name} is left out: {cause}")
        return crews

    def compile_ahead(self, work: Mapping[Crew, list[PlannedCase]]) -> None:
        """Once for each kind on each machine, before anything is timed."""
        futures = {}
        for crew, cases in work.items():
            arguments = ("compile_ahead", cases, crew.records())
            for member in {one.link.machine: one for one in crew.members if one.is_up}.values():
                futures[self._pool.submit(member.link.call, *arguments)] = crew, member
        self._wait_for_all(futures)
        for future, (crew, member) in futures.items():
            try:
                crew.losses |= future.result()
            except (InputError, StationLost) as cause:  # the others compile as they go
                self._lose(member, "while compiling", cause)

    def measure(
        self, work: Mapping[Crew, list[PlannedCase]], repeat: int
    ) -> Iterator[tuple[Crew, PlannedCase, Measurement]]:
        """Each case once, as it finishes. Some are missing only if a crew has no member left."""
        queues = {crew: deque(cases) for crew, cases in work.items()}
        briefings = {crew: Briefing(repeat, crew.records(), crew.losses) for crew in work}
        attempts: Counter[tuple[Crew, PlannedCase, str]] = Counter()
        while any(queue and crew.members for crew, queue in queues.items()) or any(
            planned for *_, planned in self._running.values()
        ):
            for crew, queue in queues.items():
                self._assign(crew, queue, briefings[crew])
            for future in self._wait(self._running):
                crew, member, planned = self._running.pop(future)
                if planned is None:
                    self._rejoin(crew, member, future)
                    continue
                try:
                    measurement, tuned = future.result()
                except (InputError, StationLost) as cause:
                    self._lose(member, f"on {planned.case.label}", cause)
                    if member.losses_in_a_row > ATTEMPTS:  # so no one case is to blame
                        self._retire(crew, member, "it keeps failing")
                    attempts[crew, planned, planned.case.name] += 1
                    if attempts[crew, planned, planned.case.name] < ATTEMPTS:
                        queues[crew].appendleft(planned)
                    else:
                        yield crew, planned, _given_up(planned)
                else:
                    member.losses_in_a_row = 0
                    adopt_records(tuned)
                    yield crew, planned, measurement

    def _assign(self, crew: Crew, queue: deque[PlannedCase], briefing: Briefing) -> None:
        """A member that is down restarts only if there is work that no other is free to take."""
        busy = {member for _, member, _ in self._running.values()}
        for member in sorted(crew.members, key=lambda one: not one.is_up):
            if member in busy or not queue:
                continue
            if member.is_up:
                planned = queue.popleft()
                future = self._pool.submit(member.measure, planned, briefing)
                self._running[future] = crew, member, planned
            else:
                self._running[self._launch(member.link)] = crew, member, None

    def _launch(self, link: Link) -> Future[Environment]:
        link.launch()
        return self._pool.submit(link.call, "start")

    def _rejoin(self, crew: Crew, member: Member, start: Future[Environment]) -> None:
        try:
            member.is_up = start.result() == crew.environment
            cause = "it came back with another device or software"
        except (InputError, StationLost) as error:
            cause = str(error)
        if not member.is_up:
            self._retire(crew, member, cause)

    def _lose(self, member: Member, when: str, cause: Exception) -> None:
        member.go_down()
        self._progress.note(f"{member.link.name} was lost {when}: {cause}")

    def _retire(self, crew: Crew, member: Member, cause: str) -> None:
        member.link.kill()
        crew.members.remove(member)
        self._progress.note(f"{member.link.name} is left out: {cause}")

    def _wait_for_all(self, futures: Collection[Future[Any]]) -> None:
        waiting = set(futures)
        while waiting:
            waiting -= self._wait(waiting)

    def _wait(self, futures: Collection[Future[Any]]) -> set[Future[Any]]:
        done, _ = wait(futures, OUTPUT_EVERY_S, FIRST_COMPLETED)
        for link in self._links:
            for line in link.new_output().splitlines():
                self._progress.note(f"{link.name}: {line}")
        return done


def _given_up(planned: PlannedCase) -> Measurement:
    reason = f"{ATTEMPTS} workers were lost while they ran this case"
    return Measurement(planned.case, [Row(name, "failed", reason) for name in planned.providers])
