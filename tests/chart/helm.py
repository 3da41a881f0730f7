"""Real Helm, from conda-forge, and real kustomize."""

import os
import subprocess

import yaml

from autoscaler.sandbox.handle import NAMESPACE, client_environment
from autoscaler.sandbox.programs import download_once, ensure_programs, programs_folder
from tests.cli.run import ROOT

CHART = ROOT / "config/chart"
# CI runs the life cycle with one major version. Set HELM_VERSION for the other.
VERSION = os.environ.get("HELM_VERSION", "4")
IMAGE = "--set=image.repository=podtide"


def helm(*words, values=None, sandbox=None, version=VERSION):
    program = download_once(f"helm-{version}", (f"kubernetes-helm {version}.*",)) / "bin/helm"
    env = client_environment(sandbox.folder) if sandbox else {**os.environ, "KUBECONFIG": os.devnull}
    command = [program, f"--namespace={NAMESPACE}", *words, *(["--values=-"] if values else ())]
    return subprocess.run(command, input=yaml.dump(values), env=env, capture_output=True, text=True)


def by_name(text):
    return {(each["kind"], each["metadata"]["name"], each["metadata"].get("namespace")): each for each in _all(text)}


def _all(text):
    return filter(None, yaml.safe_load_all(text))


def render(*flags, **options):
    done = helm("template", "podtide", CHART, IMAGE, *flags, **options)
    assert done.returncode == 0, done.stderr
    return by_name(done.stdout)


def kustomized(overlay, root=ROOT):
    ensure_programs()
    command = [programs_folder() / "kubectl", "kustomize", root / "config" / overlay]
    return by_name(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
