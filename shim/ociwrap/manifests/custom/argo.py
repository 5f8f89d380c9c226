"""Argo Workflows: each template that runs something is a pod, with the workflow's settings."""

from collections.abc import Iterator

from ociwrap.manifests.custom.composed import Composed, Listed, changed, laid_over, named
from ociwrap.manifests.custom.template import Found, OpenPoint, Template
from ociwrap.manifests.fields import Field

_RUNNERS = ("container", "script", "containerSet")
_PLACEMENT = ("nodeSelector", "affinity", "tolerations")
_INHERITED = (*_PLACEMENT, "securityContext", "automountServiceAccountToken")
_ELSEWHERE = "the template that it names is in another object"


def of_workflow(top: Field) -> Iterator[Found]:
    return _pods(top["spec"])


def of_cron_workflow(top: Field) -> Iterator[Found]:
    return _pods(top["spec"]["workflowSpec"])


def of_workflow_template(top: Field) -> Iterator[Found]:
    for found in _pods(top["spec"]):
        if isinstance(found, Template):
            found.leave_pod_open(
                top["spec"], "a Workflow that uses it may set the pod's own fields"
            )
        yield found


def _pods(workflow: Field) -> Iterator[Found]:
    reference = workflow["workflowTemplateRef"]
    if reference:
        yield OpenPoint(reference, _ELSEWHERE)
    for plugin in workflow["executorPlugins"].items():
        yield OpenPoint(plugin, "a plugin runs in a pod that Argo makes up")
    templates = workflow["templates"].items()
    hooks = list(workflow["hooks"].children().values())
    callers: list[Field] = []
    for template in templates:  # which grows by those that are inline
        if calls := _calls_of(template):
            callers.append(template)
        templates += [call["inline"] for call in calls if call["inline"]]
        hooks += [one for call in calls for one in (call, *call["hooks"].children().values())]
    yield from (OpenPoint(one["templateRef"], _ELSEWHERE) for one in hooks if one["templateRef"])
    idle = _never_run(workflow)
    for template in templates:
        if runner := next((key for key in _RUNNERS if template[key]), None):
            pod = _pod(workflow, laid_over(template, workflow["templateDefaults"]), runner, callers)
            if reference:
                pod.leave_pod_open(reference, "the WorkflowTemplate may set the pod's own fields")
            if template["name"].text() in idle:
                pod.leave_open(template["name"], "no step runs this template")
            yield pod
        elif template["resource"]:
            yield OpenPoint(template["resource"], "the object that it makes is given as text")


def _never_run(workflow: Field) -> set[str]:
    """Name the templates that nothing leads to from the entrypoint, if there is one."""
    rest = {one["name"].text(): one for one in workflow["templates"].items()}
    pending = [changed(workflow, template=workflow["entrypoint"])]
    for call in pending:  # which grows
        named_there = (rest.pop(call[key].text(), None) for key in ("template", "onExit"))
        for template in filter(None, (*named_there, call["inline"])):
            pending += _calls_of(template)
        pending += call["hooks"].children().values()
    return rest.keys() - {""} if workflow["entrypoint"] else set()


def _calls_of(template: Field) -> list[Field]:
    steps = [step for parallel in template["steps"].items() for step in parallel.items()]
    return steps + template["dag"]["tasks"].items()


def _pod(workflow: Field, template: Field, runner: str, callers: list[Field]) -> Template:
    main = _main_containers(template[runner], runner)
    sidecars = [_mirroring(one, main) for one in template["sidecars"].items()]
    first = [_mirroring(one, main) for one in template["initContainers"].items()]
    spec = {key: template[key] or workflow[key] for key in _INHERITED} | {
        "hostNetwork": workflow["hostNetwork"],
        "containers": Listed(template[runner], main + sidecars),
        "initContainers": Listed(template["initContainers"], first),
        # Of two with one name, the later counts.
        "volumes": Listed(template, workflow["volumes"].items() + template["volumes"].items()),
    }
    metadata = laid_over(template["metadata"], workflow["podMetadata"])
    claims = workflow["volumeClaimTemplates"].items()
    pod = Template(template, Composed(template, spec), metadata, claims=claims)
    for patch in filter(None, (workflow["podSpecPatch"], template["podSpecPatch"])):
        pod.leave_all_open(patch, "the patch is not applied, and may set any field")
    inherited = (caller[key] for caller in callers for key in _PLACEMENT if not template[key])
    if placement := next(filter(None, inherited), None):
        pod.leave_open(placement, "the steps that run this template may choose its node")
    return pod


def _main_containers(runner: Field, kind: str) -> list[Field]:
    if kind != "containerSet":
        return [named(runner, "main")]
    return [
        _with_mounts(one, runner["volumeMounts"].items()) for one in runner["containers"].items()
    ]


def _mirroring(container: Field, main: list[Field]) -> Field:
    if not container["mirrorVolumeMounts"].flag():
        return container
    return _with_mounts(container, [mount for one in main for mount in one["volumeMounts"].items()])


def _with_mounts(container: Field, more: list[Field]) -> Field:
    mounts = container["volumeMounts"]
    return changed(container, volumeMounts=Listed(mounts, mounts.items() + more))
