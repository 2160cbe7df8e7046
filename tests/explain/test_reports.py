"""`kiln.explain` and `kiln explain`: the text, and the page as a browser runs it."""

import html
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import kiln

HOSTILE = '</script><img src=x onerror="document.title=1"><!--<script> é\x1b[31m'
W = np.full((32, 32), 1 / 32, np.float32)


def browse(page, question):
    """The value of a JavaScript expression, once the page has run."""
    if not shutil.which("chromium"):
        pytest.skip("chromium is not installed")
    probe = page.with_name("probe.html")
    probe.write_text(
        f"{page.read_text()}<script>const all = (s) => [...document.querySelectorAll(s)];"
        f"document.body.textContent = JSON.stringify({question});</script>"
    )
    line = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking"]
    line += [f"--user-data-dir={page.parent / 'browser'}", "--dump-dom", probe.as_uri()]
    done = subprocess.run(line, capture_output=True, text=True, timeout=120, check=True)
    return json.loads(html.unescape(re.search("<body>(.*)</body>", done.stdout, re.S)[1]))


def residual(x, w):
    y = (x @ w).relu()
    return {"sum": ((y @ w).relu() @ w + y).sum(1)}


@pytest.fixture(scope="module")
def report():
    w = kiln.Tensor(W, device="cpu")
    return kiln.explain(residual, kiln.ones((64, 32), "float32", device="cpu") * 2, w=w)


def test_the_text_ranks_the_kernels_and_says_why_each_result_is_stored(report):
    text = str(report)
    assert text.startswith(f"residual: {len(report.launches)} launches of ")
    rows = re.findall(r"^(\w+) +(\d+) +([\d.]+) +\d+%", text, re.M)
    assert ("matmul_relu_64x32", "2") in [row[:2] for row in rows]
    times = [float(row[2]) for row in rows]
    assert times == sorted(times, reverse=True)
    assert sum(times) == pytest.approx(sum(r.seconds for r in report.launches) * 1e6, abs=0.3)
    assert "f32[64, 32] from f32[64, 32], f32[32, 32]\n    Several kernels read it" in text
    assert "It is a result." in text


def test_the_page_draws_the_graph_and_opens_a_kernel(report, tmp_path):
    report.save(tmp_path / "page.html")
    assert not re.search(r"\b(src|href)=|url\(|@import", (tmp_path / "page.html").read_text())
    sources, boxes, dots, details = browse(
        tmp_path / "page.html",
        """[launches.map((launch) => [...launch.sources].map((s) => s.position).sort()),
            all(".launch").map((box) => box.innerText), all("circle").length,
            (all(".launch")[0].click(), all("aside dd, aside pre").map((e) => e.textContent))]""",
    )
    assert sources in ([[], [0], [0, 1]], [[], [0], [1], [0, 2]])
    assert boxes[0].startswith("matmul_relu_64x32contractionmax")
    assert dots == len({launch.name for launch in report.launches})
    line = residual.__code__.co_firstlineno + 1
    for part in (f"test_reports.py:{line}", "Several kernels", "in tiles of", "dot", "kiln_main"):
        assert any(part in text for text in details), part


def test_a_notebook_shows_the_same_page(report, tmp_path):
    report.save(tmp_path / "page.html")
    frame = re.fullmatch('<iframe [^<>]*srcdoc="([^"<>]*)"></iframe>', report._repr_html_())
    assert html.unescape(frame[1]) == (tmp_path / "page.html").read_text()


def test_a_thousand_kernels_can_be_filtered(tmp_path):
    x = kiln.Tensor(np.ones(1000, np.float32), device="interp")
    report = kiln.explain(lambda: [(x[:n] * 2).realize() for n in range(1, 1001)])
    report.save(tmp_path / "page.html")
    assert browse(
        tmp_path / "page.html",
        """[all("tbody tr").length, all(".launch").length,
            (filter("mul_999"), all("tbody tr:not([hidden]) .name").map((e) => e.textContent))]""",
    ) == [1000, 1000, ["mul_999"]]


def test_the_names_of_a_model_stay_text(program, tmp_path):
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, ["n", 32]) for n in "xy")
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["p"], HOSTILE),
        helper.make_node("Relu", ["p"], ["y"]),
    ]
    graph = helper.make_graph(nodes, "g", [x], [y], [numpy_helper.from_array(W, "w")])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "<i>.onnx")
    shown = "MatMul " + HOSTILE.replace("\x1b", "?")
    text = program("explain", "<i>.onnx", "--axis", "n=48", "-o", "page.html").stdout
    assert re.search(rf"^matmul_relu_48x32 .*\n    {re.escape(shown)}\n", text, re.M)
    assert browse(
        tmp_path / "page.html",
        """[document.title, all("img, i").length, all("aside dd")[1].innerText]""",
    ) == ["<i>.onnx", 0, f"{shown}\nRelu, node 1"]


def test_the_command_explains_a_graph_file(program):
    graph = Path(__file__).parents[2] / "workloads" / "1x1_6_24.json"
    launches = program.report("explain", graph)["launches"]
    assert sum(launch["flops"] for launch in launches) > 0
    assert "only to a language model" in program.error("explain", graph, "--depth", 4, status=2)
    assert "absent.onnx" in program.error("explain", "absent.onnx")


def test_failures_name_their_cause(report, tmp_path):
    with pytest.raises(ZeroDivisionError):
        kiln.explain(lambda: 1 / 0)
    with pytest.raises(FileNotFoundError):
        report.save(tmp_path / "absent" / "page.html")
    (tmp_path / "model.onnx").write_text("kept")
    with pytest.raises(kiln.ArgumentError, match=r"use \.html"):
        report.save(tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_text() == "kept"
    assert str(kiln.explain(lambda: None)) == "<lambda>: 0 launches of 0 kernels, 0.0 us"
