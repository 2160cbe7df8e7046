"""What every command shares: help, JSON, exit statuses, devices and progress."""

import contextlib
import json
import os
import pty

import pytest

import kiln

COMPUTING = ["einsum", "run", "sweep", "bench", "generate"]


@pytest.mark.parametrize("command", ["devices", "compile", *COMPUTING])
def test_every_command_is_listed_and_has_help(program, command):
    assert f"\n  {command} " in program("--help").stdout
    text = program(command, "--help").stdout
    assert text.startswith(f"usage: kiln {command} ")
    assert text == program("help", command).stdout
    assert "--json" in text
    assert ("--device" in text and "--tune" in text) == (command in COMPUTING)
    assert max(map(len, text.splitlines())) <= 100


def test_version(program):
    assert program("--version").stdout == f"kiln {kiln.__version__}\n"


def test_no_command_is_bad_usage(program):
    assert program(status=2).stderr.startswith("usage: kiln COMMAND")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("multiply", "unknown command 'multiply'"),
        ("--device cpu sweep", "expected a command before '--device'"),
        ("devices cpu", "unexpected argument 'cpu'"),
        ("devices --all", "unknown option '--all'"),
        ("einsum ij", "expected EQUATION FILE..."),
        ("einsum ij a.npy -o", "--output needs a value"),
        ("einsum ij a.npy --dtype f33", "f33"),
        ("run graph.json --check=yes", "--check takes no value"),
        ("run graph.json --precision low", "low"),
        ("sweep --m 9:3", "M runs from 9 to 3"),
        ("sweep --k 1:4:0", "a step of at least 1"),
        ("sweep --n one", "--n must be SIZE"),
        ("sweep --dtype i32", "i32"),
        ("sweep --atol -1", "--atol"),
        ("sweep --tune-budget 0", "budget"),
        ("bench matmul --size 12x12", "a size must be N or MxNxK"),
        ("bench matmul --transpose n", "nn, nt, tn or tt"),
    ],
)
def test_bad_usage_exits_with_2(program, line, message):
    assert message in program.error(*line.split(), status=2)
    assert message in program.report(*line.split(), status=2)["error"]


def test_devices_lists_what_the_library_finds(program):
    devices = program.report("devices", env={"KILN_DEVICE": ""})["devices"]
    assert [device["name"] for device in devices] == kiln.devices()
    assert [device["default"] for device in devices] == [True] + [False] * (len(devices) - 1)
    assert program("devices").stdout.count("(default)") == 1


@pytest.mark.parametrize("name", ["cuda:99", "abacus"])
def test_an_absent_device_is_an_error_and_no_quiet_switch(program, name):
    assert name.split(":")[0] in program.error("sweep", "--device", name)
    assert name.split(":")[0] in program.error("sweep", env={"KILN_DEVICE": name})


def test_json_stays_valid_for_a_name_that_is_not_text(program):
    name = os.fsdecode(b'a"\\\n\xff.npy')
    done = program("einsum", "i", name, "--json", status=1, text=False)
    assert json.loads(done.stdout)["error"].startswith('a"\\\n\ufffd.npy: ')


def test_a_report_that_cannot_be_written_is_a_failure(program):
    with open("/dev/full", "w") as full:
        assert "No space left" in program.error("devices", stdout=full)


def test_progress_shows_on_a_terminal_only(program):
    line = ["sweep", "--device", "interp", "--m", "1:8", "--n", "32", "--k", "400:440"]
    assert program(*line).stderr == ""
    screen, terminal = pty.openpty()
    program(*line, stderr=terminal)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):
        while part := os.read(screen, 4096):
            shown += part
    os.close(screen)
    assert b"\rsweep [" in shown
    assert shown.endswith(b"\r\033[K")
