"""The life of a worker, or of a job's process.

Each step of the policy takes a process through four stages, and each stage has its own module.

1. `rules` judges it. A broken rule is a *cause*, and makes it due.
2. `pacing` passes a due worker through the `gates`. When all are open, its turn has come.
3. `recycling` has it read again, since it may have become another program, gathers evidence and runs the `before` hook.
4. `signalling` walks it through its stop sequence, until it has gone.

These modules change the state only through the table below. A process cannot stay in a state unnoticed: `due` always
has a wait, `stuck` is reported as a hold, and each state between the two has a deadline.
"""

from enum import Enum


class State(Enum):
    BOOTING = "booting"
    READY = "ready"
    DRAINING = "draining"  # it drains, but not at the watchdog's request
    DUE = "due"
    CONFIRMING = "confirming"
    EXPLAINING = "explaining"  # its adapter is asked why it grew, or where its job is
    HOOK = "hook"
    EVICTING = "evicting"
    STOPPING = "stopping"
    LINGERING = "lingering"  # it finishes its work, while a spare serves in its place
    KILLED = "killed"
    STUCK = "stuck"
    GONE = "gone"


class Trigger(Enum):
    GOT_READY = "it gets ready"
    DRAINS = "it drains unasked"
    SERVES_AGAIN = "it serves again"
    CAUSE_FOUND = "it breaks a rule"
    CAUSE_CLEARED = "the cause clears"
    TURN_CAME = "its turn comes"
    ASKED_WHY = "its adapter is asked why"
    ANSWERED = "the answer is in, or has had its time"
    HOOK_BEGAN = "the `before` hook begins"
    HOOK_ENDED = "the hook ends"
    EVICTION_ASKED = "its pod's eviction is asked for"
    CONFIRMED = "it is confirmed"
    CALLED_OFF = "the stop is called off"
    RESUMED = "a saved stop is resumed"
    STOOD_IN_FOR = "a spare serves in its place"
    KILL_SENT = "KILL is sent"
    OUTLIVED = "it outlives the last step"
    EXITED = "it exits"


TRANSITIONS: dict[State, dict[Trigger, State]] = {
    State.BOOTING: {
        Trigger.GOT_READY: State.READY,
        Trigger.DRAINS: State.DRAINING,
        Trigger.CAUSE_FOUND: State.DUE,
        Trigger.RESUMED: State.STOPPING,
    },
    State.READY: {Trigger.DRAINS: State.DRAINING, Trigger.CAUSE_FOUND: State.DUE},
    State.DRAINING: {Trigger.SERVES_AGAIN: State.BOOTING, Trigger.CAUSE_FOUND: State.DUE},
    State.DUE: {Trigger.CAUSE_CLEARED: State.BOOTING, Trigger.TURN_CAME: State.CONFIRMING},
    State.CONFIRMING: {
        Trigger.ASKED_WHY: State.EXPLAINING,
        Trigger.HOOK_BEGAN: State.HOOK,
        Trigger.EVICTION_ASKED: State.EVICTING,
        Trigger.CONFIRMED: State.STOPPING,
        Trigger.CALLED_OFF: State.DUE,
    },
    State.EXPLAINING: {Trigger.ANSWERED: State.CONFIRMING, Trigger.CALLED_OFF: State.DUE},
    State.HOOK: {Trigger.HOOK_ENDED: State.CONFIRMING, Trigger.CALLED_OFF: State.DUE},
    State.EVICTING: {Trigger.CONFIRMED: State.STOPPING, Trigger.CALLED_OFF: State.DUE},
    State.STOPPING: {
        Trigger.STOOD_IN_FOR: State.LINGERING,
        Trigger.KILL_SENT: State.KILLED,
        Trigger.OUTLIVED: State.STUCK,
        Trigger.CALLED_OFF: State.DUE,
    },
    State.LINGERING: {Trigger.KILL_SENT: State.KILLED, Trigger.OUTLIVED: State.STUCK, Trigger.CALLED_OFF: State.DUE},
    State.KILLED: {Trigger.OUTLIVED: State.STUCK, Trigger.CALLED_OFF: State.DUE},
    State.STUCK: {Trigger.KILL_SENT: State.KILLED},
}
_HAS_TURN = set(State) - {State.BOOTING, State.READY, State.DRAINING, State.DUE, State.GONE}


class Life:
    __slots__ = ("has_turn", "since", "state")

    def __init__(self, now: float) -> None:
        self.state, self.since = State.BOOTING, now
        self.has_turn = False  # it is being stopped, or is about to be

    def on(self, trigger: Trigger, now: float) -> None:
        self.state = State.GONE if trigger is Trigger.EXITED else TRANSITIONS[self.state][trigger]
        self.since, self.has_turn = now, self.state in _HAS_TURN

    def follow(self, now: float, *, has_cause: bool, ready: bool, draining: bool) -> None:
        """Until the process has its turn, its state follows these facts. Any way back leads through `booting`."""
        if self.has_turn or (has_cause and self.state is State.DUE):
            return
        if has_cause:
            self.on(Trigger.CAUSE_FOUND, now)
            return
        if self.state is State.DUE:
            self.on(Trigger.CAUSE_CLEARED, now)
        if draining != (self.state is State.DRAINING):
            self.on(Trigger.DRAINS if draining else Trigger.SERVES_AGAIN, now)
        if ready and self.state is State.BOOTING:
            self.on(Trigger.GOT_READY, now)
