"""The figures of a run, and whether it has passed."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from .campaign import Finding
from .cases import KINDS
from .judge import FAULTS, Verdict

MOST_UNANSWERED = 0.1
# Some kernels, such as that for sparse × sparse products, exist only on the CPU.
LEAST_ON_GPU = 0.5
LEAST_DISTRIBUTED = 0.8
_REASONS_SHOWN = 25


def lines(findings: list[Finding]) -> Iterator[str]:
    for verdict in Verdict:
        theirs = [it for it in findings if it.judgement.verdict is verdict]
        yield f"{len(theirs):8} {len(theirs) / len(findings):7.2%}  {verdict.value}"
        yield from _reasons(theirs, lambda it: filter(None, [it.judgement.reason]))

    yield f"\n{'kind':20}{'answered':>9}{'kernel':>9}{'nonblank':>9}{'whole':>9}{'GPU':>9}"
    groups = {kind: [it for it in findings if it.kind == kind] for kind in KINDS}
    groups["alone"] = [it for it in findings if not it.is_nested]
    groups["nested"] = [it for it in findings if it.is_nested]
    for name, group in (groups | {"all": findings}).items():
        if answered := sum(it.reach is not None for it in group):
            shares = ("" if it is None else f"{it:.1%}" for it in _shares(group))
            yield f"{name:20}{answered:9}{''.join(f'{it:>9}' for it in shares)}"

    yield "\nNot lowered:"
    yield from _reasons(findings, lambda it: it.reach.not_lowered if it.reach else ())
    yield "\nOn the CPU, though the device was set to the GPU:"
    yield from _reasons(findings, lambda it: it.reach.kept_on_cpu if it.reach else ())
    if (share := _distributed(findings)) is not None:
        yield f"\n{share:.1%} ran on the workers. Not distributed:"
        yield from _reasons(
            findings, lambda it: filter(None, [it.reach.stays if it.reach else None])
        )


def complaints(findings: list[Finding], least_kernel: float) -> Iterator[str]:
    if faults := sum(it.judgement.verdict in FAULTS for it in findings):
        yield f"{faults} queries differ, fail or break"
    if sum(it.reach is None for it in findings) > MOST_UNANSWERED * len(findings):
        yield f"over {MOST_UNANSWERED:.0%} have no answer"
    _, kernel, _, gpu = _shares(findings)
    if (kernel or 0) < least_kernel:
        yield f"under {least_kernel:.0%} of the nonblank answers come from a kernel"
    if gpu is not None and gpu < LEAST_ON_GPU:
        yield f"the GPU ran under {LEAST_ON_GPU:.0%} of those that reach a kernel"
    if (share := _distributed(findings)) is not None and share < LEAST_DISTRIBUTED:
        yield f"under {LEAST_DISTRIBUTED:.0%} ran on the workers"


def _distributed(findings: list[Finding]) -> float | None:
    reasons = [it.reach.stays for it in findings if it.reach and it.reach.stays is not None]
    return reasons.count("") / len(reasons) if reasons else None


def _shares(findings: list[Finding]) -> list[float | None]:
    """With a kernel; the same among nonblank answers; with no NotLowered either; on the GPU."""
    reaches = [it.reach for it in findings if it.reach]
    columns = (
        [it.has_kernel for it in reaches],
        [it.has_kernel for it in reaches if not it.is_blank],
        [it.has_kernel and not it.not_lowered for it in reaches],
        [it.is_on_gpu for it in reaches if it.is_on_gpu is not None],
    )
    return [sum(it) / len(it) if it else None for it in columns]


def _reasons(findings: list[Finding], reasons: Callable[[Finding], Iterable[str]]) -> Iterator[str]:
    groups = defaultdict(list)
    for finding in findings:
        for reason in reasons(finding):
            groups[reason].append(finding)
    for reason in sorted(groups, key=lambda it: (-len(groups[it]), it))[:_REASONS_SHOWN]:
        shortest = min(groups[reason], key=lambda it: it.length)
        yield f"{len(groups[reason]):20}  {reason} (shortest at {shortest.index}, {shortest.kind})"
