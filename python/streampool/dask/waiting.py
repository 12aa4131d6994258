"""What a task does when memory is short and nothing is left to spill.

The memory is then with other tasks and with transfers, which will end. So the task waits, and no
new one starts meanwhile. If all the others wait too, one gives way: its allocation fails, and for a
while fewer tasks run at a time. That is the youngest of those that can run again, or else of all.
The last one never gives way, so it finishes, or fails once it is alone.
"""

import asyncio
import contextlib
import dataclasses
import gc
import threading
import time
from collections.abc import Callable, Iterator

PATIENCE_SECONDS = 60.0
"""How long a task waits in all. The others may be waiting for it, in ways that we cannot see."""

_LOOK_SECONDS = 0.05  # a running task frees its temporaries without a word
_SHUT_SECONDS = 2 * _LOOK_SECONDS
_RETRY_SECONDS = 0.01  # for a task that has waited to try again, before a new one starts
_NARROW_SECONDS = 5.0


Rank = tuple[bool, float]
"""Of the tasks that wait, the one with the highest gives way."""


@dataclasses.dataclass(eq=False)
class User:
    """A task or a transfer, for as long as it holds device memory."""

    is_task: bool = False
    will_end: Callable[[], bool] = lambda: True  # a task that has seceded may never
    can_run_again: Callable[[], bool] = lambda: True  # as any task can, until it has begun
    since: float = dataclasses.field(default_factory=time.monotonic)  # one clock for the host
    waited: float = 0
    is_waiting: bool = False
    was_alone: bool = False
    gave_way: bool = False

    @property
    def rank(self) -> Rank:
        return self.can_run_again(), self.since


@dataclasses.dataclass(frozen=True)
class Others:
    """The other users of a device."""

    any_running: bool = False
    waiting: tuple[Rank, ...] = ()

    def __or__(self, more: "Others") -> "Others":
        return Others(self.any_running or more.any_running, self.waiting + more.waiting)


class Line:
    """The users in one process."""

    def __init__(self) -> None:
        self.waited_seconds = 0.0
        self._users: set[User] = set()
        self._lock = threading.RLock()
        self._left = threading.Condition(self._lock)
        self._shut_until = 0.0
        self._most_tasks, self._narrow_until = 0, 0.0
        self._queued: set[User] = set()  # tasks that have not started

    def __contains__(self, user: User) -> bool:
        return user in self._users

    def join(self, user: User) -> None:
        with self._lock:
            self._users.add(user)

    def leave(self, user: User) -> None:
        with self._lock:
            self._users.discard(user)
            self._left.notify_all()

    def shut(self) -> None:
        """Lets no task start for a moment, since another worker's task is waiting."""
        self._shut_until = time.monotonic() + _SHUT_SECONDS

    async def turn(self, user: User) -> None:
        """Returns when the task may start. The oldest goes first."""
        self._queued.add(user)
        try:
            while self._is_full() or any(each.since < user.since for each in [*self._queued]):
                await asyncio.sleep(_RETRY_SECONDS / 2)
        finally:
            self._queued.remove(user)

    def _is_full(self) -> bool:
        now = time.monotonic()
        is_narrow = now < self._narrow_until and self._count_tasks() >= self._most_tasks
        return (
            is_narrow or now < self._shut_until or any(user.is_waiting for user in [*self._users])
        )

    def _count_tasks(self) -> int:
        with self._lock:
            return sum(user.is_task and user.will_end() for user in self._users)

    def others(self, user: User | None = None) -> Others:
        with self._lock:
            users = [each for each in self._users if each is not user]
        return Others(
            any(not each.is_waiting and each.will_end() for each in users),
            tuple(each.rank for each in users if each.is_waiting),
        )

    def wait(self, user: User, elsewhere: Others) -> bool:
        """Returns whether the allocation is worth trying again."""
        others = self.others(user) | elsewhere
        is_alone = others == Others()
        if user.waited > PATIENCE_SECONDS or (is_alone and user.was_alone):
            return False
        if not (is_alone or others.any_running) and user.rank > max(others.waiting):
            user.gave_way = True
            self._most_tasks = max(self._count_tasks() - 1, 1)
            self._narrow_until = time.monotonic() + _NARROW_SECONDS
            return False
        # The last of the others may have ended after the allocation had failed.
        user.was_alone = is_alone
        if is_alone:
            gc.collect()
        with self.waiting(user), self._lock:
            self._left.wait(_LOOK_SECONDS)
        return True

    @contextlib.contextmanager
    def waiting(self, user: User) -> Iterator[None]:
        start, user.is_waiting = time.monotonic(), True
        try:
            yield
        finally:
            with self._lock:
                now = time.monotonic()
                self._shut_until = max(self._shut_until, now + _RETRY_SECONDS)
                user.is_waiting = False
                user.waited += now - start
                self.waited_seconds += now - start
