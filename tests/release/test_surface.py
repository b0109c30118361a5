"""A program written against a release keeps working."""

import json

import pytest

from tests.release import programs, surface
from tests.support import ROOT

RELEASED = json.loads((ROOT / "tests/fixtures/format1/surface.json").read_text())


def test_every_name_takes_the_arguments_that_it_took():
    today = surface.names()
    assert RELEASED["names"].keys() <= today.keys()
    for name, released in RELEASED["names"].items():
        if released is None:
            continue
        by_position = [p for p in released if p[1] == "POSITIONAL_OR_KEYWORD"]
        assert today[name][: len(by_position)] == by_position, name
        assert all(p in today[name] for p in released if p[1] == "KEYWORD_ONLY"), name
        added = [p for p in today[name] if p not in released and not p[1].startswith("VAR")]
        assert all(default is not None for _, _, default in added), name


def test_errors_keep_their_bases_and_exit_codes():
    today = surface.error_classes()
    assert {name: today[name] for name in RELEASED["errors"]} == RELEASED["errors"]


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_flag_is_there_with_its_choices(command):
    today = surface.flags()[command]
    for flag, choices in RELEASED["flags"][command].items():
        assert set(choices) <= set(today[flag]), flag


def test_every_flag_is_a_key_of_the_config_file(cli, model, tmp_path):
    flags = {flag for flags in RELEASED["flags"].values() for flag in flags} - {"--config"}
    keys = {flag[2:] for flag in flags if not flag.startswith("--no-")} | {"input", "a", "b"}
    model.save(tmp_path / "m")
    (tmp_path / "job.yaml").write_text("".join(f"{key}:\n" for key in keys))
    assert cli("inspect", tmp_path / "m", "--config", tmp_path / "job.yaml").code == 0


def test_a_python_program_sees_what_it_saw(spark, folder):
    results, shapes = programs.python_program(spark)
    assert json.loads(json.dumps(results)) == RELEASED["results"]
    assert set(RELEASED["keys"]) <= set(surface.key_paths(shapes))


def test_commands_keep_their_exit_codes_and_report_keys(folder):
    for line, (code, report) in programs.shell_program().items():
        released_code, released_keys = RELEASED["reports"][line]
        assert code == released_code, line
        assert set(released_keys) <= set(surface.key_paths(report)), line
