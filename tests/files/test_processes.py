"""The exit status tells the truth whatever becomes of standard output, and no child outlives the command."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.command import saved

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full and /proc")
COMMAND = [sys.executable, "-m", "onnx_hone"]


@pytest.mark.parametrize(("fate", "flags"), [("closed", []), ("full", ["--json"]), ("full", []), ("broken", [])])
def test_a_written_model_means_status_0(fate, flags, tmp_path):
    source, out = saved("m (float[2] x) => (float[2] y) { y = Neg(x) }", tmp_path / "m.onnx"), tmp_path / "out.onnx"
    reader, writer = os.pipe()
    os.close(reader)
    with Path("/dev/full").open("w") as full:
        ran = subprocess.run(
            [*COMMAND, "optimize", source, out, "--no-verify", *flags],
            stdout=full if fate == "full" else writer,
            stderr=subprocess.PIPE,
            preexec_fn=(lambda: os.close(1)) if fate == "closed" else None,
        )
    os.close(writer)
    assert (ran.returncode, out.exists()) == (0, True) and b"Traceback" not in ran.stderr


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@pytest.mark.parametrize("name", ["SIGHUP", "SIGKILL"])
def test_the_worker_ends_with_the_command(name, tmp_path):
    started = tmp_path / "pid"
    script = tmp_path / "endless.py"
    script.write_text(
        f"import os, pathlib, time\ndef Session(path):\n"
        f"    pathlib.Path({str(started)!r}).write_text(str(os.getpid()))\n    time.sleep(600)"
    )
    program = f"""import signal
signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
from pathlib import Path
from onnx_hone.running.runner import Backend, Runner
Runner(Backend("toy", Path({str(script)!r}))).run(Path("m.onnx"), {{}}, 600)"""
    parent = subprocess.Popen([sys.executable, "-c", program], env=os.environ | {"TMPDIR": str(tmp_path)})
    worker = wait_for(lambda: started.exists() and started.read_text())
    parent.send_signal(getattr(signal, name))
    parent.wait()
    assert wait_for(lambda: not is_running(worker))
