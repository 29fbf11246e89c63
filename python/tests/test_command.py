"""The `farwin` command that comes with the package, and what it shows of a Python process."""

import json
import re
import signal
import subprocess
import sys

from support import eventually, succeed

import farwin


def test_the_command_has_the_packages_version():
    assert succeed("farwin", "--version") == f"farwin {farwin.__version__}\n"


def test_it_launches_ranks_and_passes_on_their_status():
    assert sorted(succeed("farwin", "run", "-n", "2", "printenv", "FARWIN_RANK").split()) == ["0", "1"]
    failing = ["farwin", "run", "-n", "1", sys.executable, "-c", "exit(42)"]
    assert subprocess.run(failing, capture_output=True, check=False).returncode == 42


def test_it_can_start_itself_again():
    line = ["farwin", "bench", "--json", "--operation", "put", "--size", "8", "--time", "1"]
    assert json.loads(succeed(*line))["results"]


def test_it_says_that_pip_gives_no_mpi():
    ended = subprocess.run(["farwin", "cc", "x.c"], capture_output=True, text=True, check=False)
    assert ended.returncode == 1 and "pip does not give it" in ended.stderr


def test_ctrl_c_ends_it():
    def obey_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with (
        farwin.publish("watched", b""),
        subprocess.Popen(["farwin", "watch"], stderr=subprocess.PIPE, preexec_fn=obey_ctrl_c) as watch,  # noqa: PLW1509
    ):
        assert b"watching" in watch.stderr.readline()
        watch.send_signal(signal.SIGINT)
    assert watch.returncode == -signal.SIGINT


def test_it_reads_a_window_by_name_or_by_ticket():
    with farwin.publish("greeting", b"hello") as window:
        assert succeed("farwin", "get", "greeting") == succeed("farwin", "get", window.ticket) == "hello"


def test_a_stopped_publisher_holds_up_no_other_name(start_peer):
    start_peer("window = farwin.publish('other', b'')").stop()
    with farwin.publish("greeting", b"hello"):
        ended = subprocess.run(["farwin", "get", "greeting"], capture_output=True, text=True, check=True)
    assert (ended.stdout, ended.stderr) == ("hello", "")


def test_it_finds_a_python_process_and_shows_its_guests(start_peer):
    start_peer("window = farwin.publish('kv', farwin.empty((4, 256), 'float32'))")
    guest = start_peer("remote = farwin.open('kv'); remote[0] = 1")
    assert re.search(r" 1 +kv\n", succeed("farwin", "ls"))
    row = rf"float32 \[4, 256\](.|\n)* {guest.pid} .* shm, mapped +1 +1.0 KiB"
    eventually(lambda: re.search(row, succeed("farwin", "inspect", "kv")))
