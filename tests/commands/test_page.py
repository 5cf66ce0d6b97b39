import os
import re
import shutil
import subprocess

import onnx
import pytest

import onnx_hone
from tests.support import parse

MARKUP = "<img src=x onerror=\"document.title='hacked'\"><script>document.title='hacked'</script></td>"


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """Of 10,000 nodes, a third of them on the CPU, with markup for names."""
    steps = " ".join(f"v{i + 1} = {('Tanh', 'Identity', 'Sinh')[i % 3]}(v{i})" for i in range(10_000))
    model = parse(f"m (float[1,8] v0) => (float[1,8] v10000) {{ {steps} }}")
    for number, node in enumerate(model.graph.node):
        node.name = f"{MARKUP}{number}"
    model.graph.node[-1].output[0] = model.graph.output[0].name = MARKUP
    model.graph.node.append(onnx.helper.make_node(MARKUP, ["v0"], ["unread"], domain="custom"))
    path = tmp_path_factory.mktemp("page") / "report.html"
    onnx_hone.optimize(model, target="qnn-htp", html=path, verify=False)
    return path


def test_the_page_is_self_contained_and_small(page):
    text = page.read_text(encoding="utf-8")
    assert not re.search(r"<(script|img|link)|https?://|url\(", text)
    assert "&lt;script&gt;" in text and len(text) < 2_000_000


@pytest.mark.real
def test_markup_stays_text_in_chromium(page, tmp_path):
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--no-first-run"]
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    flags = ["--headless", "--disable-gpu", "--disable-quic", f"--user-data-dir={tmp_path}", *quiet, *as_root]
    command = [shutil.which("chromium"), *flags, "--dump-dom", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert "<title>onnx-hone optimize</title>" in dom and "<img" not in dom
    assert "&lt;script&gt;" in dom and '<rect class="cpu"' in dom
