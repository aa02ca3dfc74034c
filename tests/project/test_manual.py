"""The manual against the product. tests/fleet/test_manual.py has the examples that need a cluster."""

import re
import shutil
import subprocess
import sys
import venv

import pytest
from machines import machine_in
from manual import PAGES, REPO, commands

from gpuvet_lab import tools
from gpuvet_lab.sim import fields
from gpuvet_operator.plugin.cli import plugin


@pytest.mark.parametrize("name", ["reasons", "commands", "fields", "profiles"])
def test_a_generated_page_is_current(name):
    made = subprocess.run([sys.executable, REPO / f"scripts/{name}_page.py"], capture_output=True, text=True)
    assert (REPO / f"docs/reference/{name}.md").read_text() == made.stdout, "run `make docs`"


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(REPO)))
def test_every_link_leads_somewhere(page):
    for file, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\((docs/[\w/-]+\.md)", (REPO / "README.md").read_text()))
    assert linked == {str(page.relative_to(REPO)) for page in (REPO / "docs").rglob("*.md")}


@pytest.mark.parametrize("section", [fields.Driver, fields.Gpus, fields.Container, fields.Node, fields.Fault])
def test_every_field_of_a_profile_is_documented(section):
    page = (REPO / "docs/reference/profile-fields.md").read_text()
    assert section.model_fields.keys() - set(re.findall(r"`(?:\w*\.)?(\w+)`", page)) == set()


@pytest.mark.parametrize("words", commands("gpuvet"), ids=" ".join)
def test_a_gpuvet_example_runs(tmp_path, monkeypatch, words):
    monkeypatch.chdir(tmp_path)
    shutil.copy("/bin/true", "train")
    venv.create(".venv", symlinks=True)
    (tmp_path / "crash.log").write_text("CUDA error: out of memory\n")
    (tmp_path / "data/model").mkdir(parents=True)
    (tmp_path / "data/.env").write_text("A=b\n")
    words = [word.replace("/data/", "data/") for word in words]
    piped = "sh", "-c", '"$@" < crash.log', "sh"
    machine = machine_in(tmp_path, gpus={"count": 1})
    done = machine.run(*piped, sys.executable, "-m", *words)
    assert (done.returncode in (0, 1, 3), "Traceback" in done.stderr) == (True, False), done.stderr
    assert "ValidatorError" not in done.stdout
    assert done.stdout or done.stderr or words[1] == "run"


@pytest.mark.parametrize("words", commands("kubectl gpuvet"), ids=" ".join)
def test_a_plugin_example_is_understood(words):
    context = plugin.commands[words[2]].make_context(words[2], words[3:])
    assert not context.args


@pytest.mark.parametrize("words", commands("helm install") + commands("helm template"), ids=" ".join)
def test_a_helm_example_renders(words):
    words = [word.replace("REGISTRY", "example.test") for word in words[2:]]
    done = subprocess.run([tools.helm(), "template", *words], cwd=REPO, capture_output=True, text=True)
    assert "kind: Deployment" in done.stdout, done.stderr


def test_every_make_example_is_a_target():
    targets = re.findall(r"^([a-z-]+):", (REPO / "Makefile").read_text(), re.MULTILINE)
    assert {words[1] for words in commands("make")} <= set(targets)
