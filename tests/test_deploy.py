"""The deployment recipes, as far as they can be proved without containers or a cluster."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import jsonschema
import kubernetes_validate
import psutil
import pytest
import yaml
from distributed import Security
from pytest import approx

import scalek

ROOT = Path(__file__).parent.parent
DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yaml").read_text())
BIN = Path(sys.executable).parent


def shipped(package, name):
    return (Path(find_spec(package).origin).parent / name).read_text()


@pytest.fixture(scope="module")
def local_silhouettes():
    return approx(scalek.choose_k(scalek.open_data("sample:iris")).table["silhouette"].tolist())


def silhouettes(output):
    return [row["silhouette"] for row in json.loads(output)["table"]]


def interpolated(value, variables):
    """With ``${NAME:-default}`` filled in, as Compose does."""
    return json.loads(
        re.sub(
            r"\$\{(\w+):-([^}]*)\}", lambda match: variables.get(*match.groups()), json.dumps(value)
        )
    )


@pytest.mark.parametrize(
    ("document", "schema"),
    [("deploy/compose.yaml", "compose-spec"), (".github/workflows/ci.yml", "github-workflows")],
)
def test_schemas(document, schema):
    parsed = interpolated(
        yaml.safe_load((ROOT / document).read_text().replace("\non:", '\n"on":')), {}
    )
    schema = json.loads(shipped("check_jsonschema", f"builtin_schemas/vendor/{schema}.json"))
    jsonschema.validate(parsed, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(parsed | {"unknown": 1}, schema)


def strict(schema):
    """Kubernetes drops unknown keys without a word. Here they are errors."""
    if not isinstance(schema, dict):
        return schema
    closed = (
        {"additionalProperties": False}
        if schema.get("type") == "object" and "properties" in schema
        else {}
    )
    return closed | {key: strict(value) for key, value in schema.items()}


@pytest.mark.parametrize("name", ["cluster", "gpu-workers"])
def test_the_operators_schemas(name):
    manifest = yaml.safe_load((DEPLOY / f"kubernetes/{name}.yaml").read_text())
    path = f"operator/deployment/helm/dask-kubernetes-operator/crds/{manifest['kind'].lower()}.yaml"
    definition = yaml.safe_load(shipped("dask_kubernetes", path))["spec"]
    (version,) = definition["versions"]
    assert manifest["apiVersion"] == f"{definition['group']}/{version['name']}"
    schema = strict(version["schema"]["openAPIV3Schema"]["properties"]["spec"])
    jsonschema.validate(manifest["spec"], schema)
    manifest["spec"]["worker"]["spec"]["containers"][0]["imagee"] = ""
    with pytest.raises(jsonschema.ValidationError, match="imagee"):
        jsonschema.validate(manifest["spec"], schema)


def test_the_kubernetes_job():
    job = yaml.safe_load((DEPLOY / "kubernetes/job.yaml").read_text())
    kubernetes_validate.validate(job, "1.33", strict=True)
    job["spec"]["retries"] = 1
    with pytest.raises(kubernetes_validate.ValidationError):
        kubernetes_validate.validate(job, "1.33", strict=True)


def test_nothing_is_published():
    assert COMPOSE["networks"] == {"cluster": {"internal": True}}
    for service in COMPOSE["services"].values():
        assert (service["networks"], {"ports", "network_mode"} & set(service)) == (
            ["cluster"],
            set(),
        )
    cluster = yaml.safe_load((DEPLOY / "kubernetes/cluster.yaml").read_text())
    assert cluster["spec"]["scheduler"]["service"]["type"] == "ClusterIP"


def tls_settings(folder):
    security, prefix = Security.temporary(), "DASK_DISTRIBUTED__COMM__"
    (folder / "cert").write_text(security.tls_ca_file)
    (folder / "key").write_text(security.tls_client_key)
    settings = {
        f"{prefix}TLS__CA_FILE": str(folder / "cert"),
        f"{prefix}REQUIRE_ENCRYPTION": "True",
    }
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        settings |= {
            f"{prefix}TLS__{role}__{part.upper()}": str(folder / part) for part in ("cert", "key")
        }
    return settings


@pytest.mark.parametrize("protocol", ["tcp", "tls"])
def test_the_compose_commands_on_loopback(tmp_path, protocol, local_silhouettes):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        variables = {
            "SCALEK_SCHEDULER": f"{protocol}://127.0.0.1:{probe.getsockname()[1]}",
            "SCALEK_FILE": "sample:iris",
            "SCALEK_INTERFACE": "lo",
        }
    services = interpolated(COMPOSE["services"], variables)
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    options = {
        "cwd": tmp_path,
        "env": environment | (tls_settings(tmp_path) if protocol == "tls" else {}),
    }
    with ExitStack() as stack:
        for name in ("scheduler", "worker"):
            process = stack.enter_context(psutil.Popen(services[name]["command"], **options))
            stack.callback(process.terminate)
        output = subprocess.check_output(services["job"]["command"], timeout=300, **options)
        assert silhouettes(output) == local_silhouettes
        ports = [
            c
            for child in psutil.Process().children(recursive=True)
            for c in child.net_connections()
            if c.status == "LISTEN"
        ]
        assert {port.laddr.ip for port in ports} == {"127.0.0.1"}


def slurm(*words, home):
    environment = os.environ | {
        "HOME": str(home),
        "PATH": f"{home}{os.pathsep}{os.environ['PATH']}",
    }
    command = [sys.executable, DEPLOY / "slurm.py", "--interface", "lo", *words]
    return subprocess.check_output(command, env=environment, text=True, timeout=300)


def test_the_slurm_script_for_gpu_nodes(tmp_path):
    script = slurm("--dry-run", "--gpus", "2", "--queue", "gpu", home=tmp_path)
    for expected in (
        "#SBATCH -p gpu",
        "#SBATCH --gres=gpu:2",
        "-m dask_cuda.cli tls://127.0.0.1:",
        "--tls-key",
    ):
        assert expected in script


def test_the_slurm_recipe_with_jobs_run_as_processes(tmp_path, local_silhouettes):
    for name, body in {
        "sbatch": 'cp "$1" "$0.job"; setsid bash "$0.job" >/dev/null 2>&1 & echo $!',
        "scancel": 'kill -- "-$1"',
    }.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)
    output = slurm(
        "--jobs",
        "1",
        "--cores",
        "1",
        "--memory",
        "2GB",
        "--",
        "choose-k",
        "sample:iris",
        "--json",
        home=tmp_path,
    )
    assert silhouettes(output) == local_silhouettes
    assert not list(tmp_path.glob(".scalek-tls-*"))
