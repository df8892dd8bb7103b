"""DCQCN (Zhu et al., SIGCOMM 2015), by the rules of Alibaba's ns-3 model of Mellanox NICs.

The first mark starts two timers, which then run freely. At the end of each alpha period, α ← (1 − g)α, plus g if a mark
came in it. At the end of a decrease period in which one came, the rate R ← R(1 − α/2), and the increase timer restarts.
Each of its ticks brings R halfway to the target T, which stays for the first F ticks, then gains the additive step,
and after that the hyper step. No tick is an event: they are caught up, in order, whenever the rate is needed.
"""

import math

from fabricsim.registry.congestion import CONGESTION_CONTROLS, Ack, CongestionControl, Sender, Settings

_RECOVERED_SHARE = 0.999
# Of ticks that coincide, the cut comes last.
_CUT_DELAY_S = 1e-9
_PARAMETERS = (
    "alpha_gain",
    "alpha_period_s",
    "decrease_period_s",
    "increase_period_s",
    "fast_recovery_rounds",
    "additive_step",
    "hyper_step",
    "min_rate",
    "clamp_target",
)


def start(senders: Sender, settings: Settings) -> None:
    """Give new senders the scenario's parameters."""
    senders.target_bytes_per_s = senders.line_bytes_per_s
    dcqcn = settings.dcqcn
    for name in _PARAMETERS:
        senders[name] = getattr(dcqcn, name)


def on_ack(sender: Sender, ack: Ack) -> None:
    """Note a chunk's marks, for the timers to act on.

    Its packets would have come one by one, among those of other senders, over about the time since the last chunk.
    So its marks are spread over that long, and count in as many periods as the packets' would.
    """
    if ack.marks == 0 and not ack.is_trimmed:
        return
    on_timer(sender, ack.time_s)
    span_s = min(ack.time_s - sender.last_ack_s, ack.round_trip_s)
    sender.last_ack_s = sender.mark_s = ack.time_s
    sender.mark_gap_s = max(span_s / max(ack.marks, 1.0), min(sender.alpha_period_s, sender.decrease_period_s))
    sender.marks_end_s = ack.time_s + span_s - sender.mark_gap_s / 2
    _note_mark(sender)
    sender.timer_s = min(sender.mark_s, sender.cut_s, sender.increase_s)


def on_timer(sender: Sender, now_s: float) -> None:
    """Take the marks, cuts and increases that have come due."""
    while sender.timer_s <= now_s:
        if sender.mark_s == sender.timer_s:
            _note_mark(sender)
        elif sender.increase_s <= sender.cut_s + _CUT_DELAY_S / 2:
            _increase(sender)
        else:
            _cut(sender)
        sender.timer_s = min(sender.mark_s, sender.cut_s, sender.increase_s)


def _note_mark(sender: Sender) -> None:
    now_s = sender.mark_s
    if sender.first_mark_s == math.inf:
        sender.first_mark_s = sender.alpha_tick_s = now_s
    else:
        _update_alpha(sender, now_s)
        sender.is_alpha_marked = True
    if sender.cut_s == math.inf:
        periods = (now_s - sender.first_mark_s) // sender.decrease_period_s + 1
        sender.cut_s = sender.first_mark_s + periods * sender.decrease_period_s + _CUT_DELAY_S
    sender.mark_s = now_s + sender.mark_gap_s if now_s + sender.mark_gap_s < sender.marks_end_s else math.inf


def _update_alpha(sender: Sender, now_s: float) -> None:
    ticks = (now_s - sender.alpha_tick_s) // sender.alpha_period_s
    if ticks >= 1:
        kept = 1 - sender.alpha_gain
        gain = sender.alpha_gain if sender.is_alpha_marked else 0.0
        sender.alpha = (sender.alpha * kept + gain) * kept ** (ticks - 1)
        sender.alpha_tick_s += ticks * sender.alpha_period_s
        sender.is_alpha_marked = False


def _cut(sender: Sender) -> None:
    _update_alpha(sender, sender.cut_s)
    if sender.increases or sender.clamp_target:
        sender.target_bytes_per_s = sender.rate_bytes_per_s
    lowest_bytes_per_s = sender.min_rate * sender.line_bytes_per_s
    sender.rate_bytes_per_s = max(sender.rate_bytes_per_s * (1 - sender.alpha / 2), lowest_bytes_per_s)
    sender.increases, sender.increase_s, sender.cut_s = 0, sender.cut_s + sender.increase_period_s, math.inf


def _increase(sender: Sender) -> None:
    line_bytes_per_s = sender.line_bytes_per_s
    if sender.increases >= sender.fast_recovery_rounds:
        step = sender.hyper_step if sender.increases > sender.fast_recovery_rounds else sender.additive_step
        sender.target_bytes_per_s = min(sender.target_bytes_per_s + step * line_bytes_per_s, line_bytes_per_s)
    sender.rate_bytes_per_s = (sender.rate_bytes_per_s + sender.target_bytes_per_s) / 2
    sender.increases += 1
    sender.increase_s += sender.increase_period_s
    if sender.rate_bytes_per_s > _RECOVERED_SHARE * line_bytes_per_s:
        sender.rate_bytes_per_s, sender.increase_s = line_bytes_per_s, math.inf


CONGESTION_CONTROLS.add(
    CongestionControl(
        name="dcqcn",
        on_ack=on_ack,
        on_timer=on_timer,
        state={
            "alpha": 1.0,
            **dict.fromkeys(("first_mark_s", "mark_s", "cut_s", "increase_s"), math.inf),
            **dict.fromkeys(("last_ack_s", "mark_gap_s", "marks_end_s"), 0.0),
            **dict.fromkeys(("target_bytes_per_s", "increases", "alpha_tick_s", "is_alpha_marked", *_PARAMETERS), 0.0),
        },
        start=start,
        hears="marked",
        marking="thresholds",
        reads_telemetry=False,
        reaction_s=lambda settings: settings.dcqcn.decrease_period_s,
    )
)
