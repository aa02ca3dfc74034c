"""Which results answer a request for new runs, and what each node's answer is. No I/O."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gpuvet.model.reasons import Reason, Verdict
from gpuvet.model.report import known_verdict
from gpuvet.model.versions import order
from gpuvet_operator.api.record import LastRun, WorkloadResult
from gpuvet_operator.controller.status import says_ready
from gpuvet_operator.fleet.ownership import Member
from gpuvet_operator.nodes.history import startup_ends
from gpuvet_operator.plugin.rollout import Answer, Terms
from gpuvet_operator.plugin.view import View, obstacle, why_pending, why_unselected, workloads_of
from gpuvet_operator.pods.job import Job

_WORST_FIRST = ("failed", "pending", "unknown")  # a workload that is pending may yet fail
_BUSY_FIX = "Drain the node and ask again, or accept the earlier results with --allow-busy."


class Gate:
    """Follows one request. It is made from the view before the request, and asked about views after it."""

    def __init__(self, before: View, targets: Iterable[str], *, on_nodes: bool, named: bool) -> None:
        self.targets = sorted(targets)
        self._on_nodes, self._named = on_nodes, named
        self._uids = {name: before.nodes[name].uid for name in self.targets}
        self._later: dict[str, set[str | None]] = {name: set() for name in self.targets}
        self._earlier: dict[str, set[str | None]] = {name: {None} for name in self.targets}
        self._answered: set[tuple[str, str | None]] = set()  # by node and workload
        self._workloads: dict[str, set[str]] = {name: set() for name in self.targets}
        self._if_deleted: dict[str, Answer] = {}
        for name, (member, job) in before.members.items():
            if name in self._earlier:
                self._earlier[name] |= {self._asked(member, job), self._token(member.record.state.last_run)}
                self._workloads[name] |= workloads_of(member, job).keys()

    def _asked(self, member: Member, job: Job) -> str | None:
        return member.node.revalidate if self._on_nodes else job.validation.revalidate

    def _token(self, run: LastRun | None) -> str | None:
        if run is None:
            return None
        return run.request.node_token if self._on_nodes else run.request.validation_token

    def _is_answered(self, member: Member, job: Job, tried: WorkloadResult | None = None) -> bool:
        """A request that overtakes ours replaces its token, and a run for that one started later still.

        So did any run after an answer, even if the annotation has been set back since.
        """
        name, run = member.node.name, (tried or member.record).state.last_run
        self._later[name] |= {self._asked(member, job)} - self._earlier[name]
        if run is None:
            return False
        made_anew = run.request.node_uid == member.node.uid != self._uids[name]
        if made_anew or self._token(run) in self._later[name]:
            self._answered.add((name, run.request.workload))
        return (name, run.request.workload) in self._answered

    def is_acknowledged(self, view: View) -> dict[str, bool]:
        """Say of each GpuValidation whether its status has stopped resting on results from before."""
        members = view.members
        acknowledged = {}
        for validation in view.validations:
            own = [
                members[n] for n in self.targets if n in members and members[n][1].validation is validation
            ]
            answered = [member for member, job in own if self._is_answered(member, job)]
            status = validation.status
            counted = status.get("nodes", {}).get("pending", 0) >= len(own) - len(answered)
            earned = not says_ready(status) or all(m.record.verdict is Verdict.PASSED for m in answered)
            acknowledged[validation.name] = not status or (counted and earned)
        return acknowledged

    def answers(self, view: View, terms: Terms) -> list[Answer]:
        members = view.members
        # Another request is no reason to doubt an answer to ours.
        unasked = replace(
            view,
            validations=[replace(validation, revalidate=None) for validation in view.validations],
            nodes={n: replace(node, revalidate=None) for n, node in view.nodes.items() if n in self._uids},
        ).members

        def answer(name: str) -> Answer:
            if name not in view.nodes:
                gone = Answer(
                    name, "unknown" if self._named else "deleted", "NodeDeleted", "The node is gone."
                )
                return self._if_deleted.get(name, gone)
            if name not in members:
                return Answer(
                    name, "unknown", "NotSelected", why_unselected(view.nodes[name], view.validations)
                )
            member, job = members[name]
            if not self._is_answered(member, job):
                usual = (
                    "Its run is queued or under way." if member.record.verdict else why_pending(member, job)
                )
                taken_back = member.state != "pending" and self._taken_back(member, job)
                return _waiting(member, job, taken_back or usual)
            if unasked[name][0].state == "pending":
                return _waiting(member, job, why_pending(*unasked[name]))
            own = _judged(*unasked[name], terms, view)
            if own.state != "passed":
                return own
            unmet = self._unmet_workloads(own, member, job, workloads_of(*unasked[name]), terms)
            worst = min(unmet, key=lambda each: _WORST_FIRST.index(each.state), default=own)
            # A driver that takes the machine down may do so only after the run.
            return _waiting(member, job) if worst is own and not member.node.ready else worst

        answers = [answer(name) for name in self.targets]
        for each in answers:
            self._note_trouble(each, view)
        return answers

    def _taken_back(self, member: Member, job: Job) -> str | None:
        withdrawn = self._asked(member, job) in self._earlier[member.node.name]
        return "The annotation that asked for its run was taken back." if withdrawn else None

    def _unmet_workloads(
        self,
        own: Answer,
        member: Member,
        job: Job,
        listed: dict[str, tuple[str, WorkloadResult | None]],
        terms: Terms,
    ) -> Iterator[Answer]:
        self._workloads[own.name] |= listed.keys()
        for workload in sorted(filter(terms.gates_on, self._workloads[own.name])):
            state, result = listed.get(workload, ("unlisted", None))
            if state == "unlisted":
                found = Answer(own.name, "unknown", "NotSelected", "The workload no longer selects the node.")
            elif result is None or not self._is_answered(member, job, result) or state == "pending":
                taken_back = state != "pending" and self._taken_back(member, job)
                found = _waiting(member, job, taken_back or f"Workload {workload} is queued or under way.")
            else:
                found = _judged_workload(own.name, result, terms)
            if found.state != "passed":
                yield replace(found, driver_version=own.driver_version, workload=workload)

    def _note_trouble(self, answer: Answer, view: View) -> None:
        """Auto-repair deletes the very nodes that a bad driver breaks, and that must not clear the driver."""
        name, node = answer.name, view.nodes.get(answer.name)
        if node is None:
            return
        if answer.state == "failed":
            text = f"{answer.message} The node has been deleted since."
            self._if_deleted[name] = replace(answer, message=text)
        elif not node.ready and not node.leaving:
            lost = Answer(name, "unknown", "NodeDeleted", "The node was not Ready, and has been deleted.")
            self._if_deleted.setdefault(name, lost)
        elif name in self._if_deleted:
            recovered = node.ready and self._if_deleted[name].state != "failed"
            if recovered or answer.state == "passed":
                del self._if_deleted[name]


def _waiting(member: Member, job: Job, why: str | None = None) -> Answer:
    if job.validation.spec.suspend:
        fix = "Set its spec.suspend to false. The request stands until then."
        return Answer(member.node.name, "unknown", "Suspended", obstacle(member, job), fix)
    return Answer(member.node.name, "pending", None, obstacle(member, job) or why)


def _judged(member: Member, job: Job, terms: Terms, view: View) -> Answer:
    record, driver, expected = member.record, member.record.driver_version, terms.expect_driver
    answer = Answer(member.node.name, member.state, driver_version=driver)
    wrong = expected is not None and order(driver)[: len(order(expected))] != order(expected)
    if wrong and record.state.change and record.state.change.upgrade == "upgrade-required":
        return replace(answer, state="pending", message="The GPU Operator has yet to upgrade its driver.")
    if member.state != "failed" and wrong and (driver or member.state == "passed"):
        text = f"Its driver is {driver or 'not known'}, and {expected} was expected."
        return replace(answer, state="failed", reason="UnexpectedDriver", message=text)
    if record.reason:
        lead, ends = record.findings[0], startup_ends(record.state, job.validation.spec)
        excused = member.state == "unknown" and lead.reason.entry.verdict is Verdict.FAILED
        starting = excused and ends is not None and view.now < ends  # so the operator tries again soon
        state = "pending" if starting else member.state
        return replace(answer, state=state, reason=lead.reason, message=lead.message, fix=lead.fix)
    if busy := next((found for found in record.findings if found.reason is Reason.GPU_BUSY), None):
        answer = replace(answer, reason=busy.reason, message=busy.message)
        if not terms.allow_busy:
            return replace(answer, state="unknown", fix=_BUSY_FIX)
    return answer


def _judged_workload(node: str, result: WorkloadResult, terms: Terms) -> Answer:
    if result.verdict is not Verdict.PASSED:
        lead = result.findings[0]
        return Answer(node, known_verdict(result.verdict).lower(), lead.reason, lead.message, lead.fix)
    # A run that finds the GPUs busy puts its own request on the earlier result.
    if result.state.last_run.verdict is not Verdict.PASSED and not terms.allow_busy:
        text = "No GPU was free to test, so the workload has only its earlier pass from this boot."
        return Answer(node, "unknown", Reason.GPU_BUSY, text, _BUSY_FIX)
    return Answer(node, "passed")
