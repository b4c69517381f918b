import re
import subprocess
import sys

import pytest

from pennylane_symreg import cli


def test_demo_reports_accuracy_gains_and_saves_figure(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("SYMREG_DATA", raising=False)

    assert cli.main(["demo"]) == 0

    stdout, stderr = capsys.readouterr()
    table_rows = re.findall(r"\| (\w.*?) +\| (\d\S+) ±", stdout)
    accuracies = {model_name: float(mean) for model_name, mean in table_rows}
    assert accuracies["discovered symmetry"] > accuracies["no symmetry"] + 10
    assert accuracies["swarm, 4 more rounds"] > accuracies["best circuit of round 0"] + 1
    assert "rotations+mirror" in stdout
    assert "group raises accuracy" in stdout
    assert "100%" in stderr
    assert (tmp_path / "symreg-demo.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["demo", "--out", "figure.doc"], "not supported"),
        (["demo", "--out", "file/figure.png"], "file"),
        (["reproduce", "symmetry", "--out", "file"], "file"),
        (["reproduce", "symmetry", "--jobs", "0"], "n_jobs"),
    ],
)
def test_error_prints_single_line(arguments, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()

    assert cli.main([*arguments, "--quiet"]) == 1

    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("symreg: error: ")
    assert message in line


def test_keyboard_interrupt_prints_resume_hint(monkeypatch, capsys):
    def raise_interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(cli, "reproduce", raise_interrupt)

    assert cli.main(["reproduce", "qgan"]) == 130
    assert "resume" in capsys.readouterr().err


@pytest.mark.parametrize("arguments", [[], ["reproduce", "other"]])
def test_invalid_command_prints_usage(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments)

    assert "usage: symreg" in capsys.readouterr().err


def test_cli_import_does_not_load_pennylane():
    code = "import sys, pennylane_symreg.cli; sys.exit('pennylane' in sys.modules)"

    process = subprocess.run([sys.executable, "-c", code], check=False)

    assert process.returncode == 0
