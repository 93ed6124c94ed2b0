"""The Helm chart, as far as an API server can judge it."""

import subprocess
import tomllib

import pytest
import yaml

from support import kubernetes
from support.kubernetes import CHART, FULL_VALUES, helm

FLAGS = {"default": [], "full": ["--values", FULL_VALUES]}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with kubernetes.api_server(tmp_path_factory.mktemp("kubernetes")) as started:
        yield started


@pytest.fixture
def render(tmp_path):
    def documents(namespace, *flags):
        """Each manifest's text, by its kind."""
        done = helm(tmp_path, "template", "stint", CHART, "--namespace", namespace, *flags)
        assert done.returncode == 0, done.stderr
        return {yaml.safe_load(text)["kind"]: text for text in done.stdout.split("---\n")[1:]}

    return documents


def accept(api, manifest, text=None):
    answer = api.create(manifest, text)
    assert (answer.status, answer.warning) == (201, None), answer.text


def make_namespace(api, name, level):
    labels = {"pod-security.kubernetes.io/enforce": level}
    accept(api, {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}})


def pod_of(daemon_set):
    """What the controller would create."""
    template, namespace = daemon_set["spec"]["template"], daemon_set["metadata"]["namespace"]
    metadata = {**template["metadata"], "name": "host", "namespace": namespace}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}


@pytest.mark.parametrize("values", FLAGS)
def test_the_chart_passes_lint(tmp_path, values):
    done = helm(tmp_path, "lint", "--strict", CHART, *FLAGS[values])
    assert done.returncode == 0, done


@pytest.mark.parametrize("values", FLAGS)
def test_an_api_server_accepts_the_output_and_its_pod(api, render, values):
    namespace = f"with-{values}"
    make_namespace(api, namespace, "privileged")
    documents = render(namespace, *FLAGS[values])
    assert set(documents) == {"ConfigMap", "DaemonSet", "Service"}
    for text in documents.values():
        accept(api, yaml.safe_load(text), text)

    pod = pod_of(yaml.safe_load(documents["DaemonSet"]))
    account = {"name": pod["spec"].get("serviceAccountName", "default"), "namespace": namespace}
    accept(api, {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": account})
    if priority := pod["spec"].get("priorityClassName"):
        accept(api, {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": priority}})
    accept(api, pod)
    assert yaml.safe_load(documents["Service"])["spec"]["selector"].items() <= pod["metadata"]["labels"].items()


def test_it_refuses_a_broken_manifest(api, render):
    make_namespace(api, "broken", "privileged")
    text = render("broken")["DaemonSet"]
    manifest = yaml.safe_load(text)
    for right, wrong, status, reason in [
        ("livenessProbe:", "livenesProbe:", 400, "unknown field"),
        ("{ name: dev,", "{ name: absent,", 422, "Not found"),
    ]:
        answer = api.create(manifest, text.replace(right, wrong))
        assert (answer.status, reason in answer.text) == (status, True), answer.text
    accept(api, manifest, text)


def test_every_value_reaches_the_output(render):
    def leaves(value):
        if isinstance(value, dict | list):
            return {leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in leaves(part)}
        return {str(value)}

    full = yaml.safe_load(FULL_VALUES.read_text())
    assert full.keys() == yaml.safe_load((CHART / "values.yaml").read_text()).keys()
    manifests = {kind: yaml.safe_load(text) for kind, text in render("any", *FLAGS["full"]).items()}
    image, shutdown = full.pop("image"), full.pop("shutdown")
    combined = [f"{image['repository']}:{image['tag']}", image["pullPolicy"], shutdown["drainSeconds"]]
    assert leaves([full, combined, sum(shutdown.values())]) <= leaves(manifests)
    assert tomllib.loads(manifests["ConfigMap"]["data"]["stint.toml"])["max-running"] == 200


@pytest.mark.parametrize("value", ["existingSecrets=a", "service.port=70000", "hostPaths.data=relative"])
def test_the_schema_refuses_a_bad_value(tmp_path, value):
    done = helm(tmp_path, "template", CHART, "--set", value)
    assert done.returncode != 0
    assert "schema" in done.stderr
    assert value.partition("=")[0].rpartition(".")[2] in done.stderr


def test_the_chart_has_the_programs_version(binary):
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert subprocess.check_output([binary, "--version"], text=True) == f"stint {version}\n"
