"""A program written against a release keeps working."""

import json

import pytest

from tests.release import programs_format1, programs_format2, surface
from tests.support import ROOT, expects

PROGRAMS = {"format1": programs_format1, "format2": programs_format2}


@pytest.fixture(params=PROGRAMS)
def release(request):
    return request.param


@pytest.fixture
def recorded(release):
    return json.loads((ROOT / "tests/fixtures" / release / "surface.json").read_text())


def test_every_name_takes_the_arguments_that_it_took(recorded):
    today = surface.names()
    assert recorded["names"].keys() <= today.keys()
    for name, released in recorded["names"].items():
        if released is None:
            continue
        by_position = [p for p in released if p[1] == "POSITIONAL_OR_KEYWORD"]
        assert today[name][: len(by_position)] == by_position, name
        assert all(p in today[name] for p in released if p[1] == "KEYWORD_ONLY"), name
        added = [p for p in today[name] if p not in released and not p[1].startswith("VAR")]
        assert all(default is not None for _, _, default in added), name


def test_errors_keep_their_bases_and_exit_codes(recorded):
    today = surface.error_classes()
    assert {name: today[name] for name in recorded["errors"]} == recorded["errors"]


def test_every_flag_is_there_with_its_choices(recorded):
    today = surface.flags()
    for command, flags in recorded["flags"].items():
        for flag, choices in flags.items():
            assert set(choices) <= set(today[command][flag]), (command, flag)


def test_every_flag_is_a_key_of_the_config_file(recorded, cli, model, tmp_path):
    flags = {flag for flags in recorded["flags"].values() for flag in flags} - {"--config"}
    keys = {flag[2:] for flag in flags if not flag.startswith("--no-")} | {"input", "a", "b"}
    model.save(tmp_path / "m")
    (tmp_path / "job.yaml").write_text("".join(f"{key}:\n" for key in keys))
    assert cli("inspect", tmp_path / "m", "--config", tmp_path / "job.yaml").code == 0


@expects(
    "change nothing", "as many as were counted", "Only method entity", "time_column has no say"
)
def test_a_python_program_sees_what_it_saw(release, recorded, spark, folder):
    results, shapes = PROGRAMS[release].python_program(spark)
    assert json.loads(json.dumps(results)) == recorded["results"]
    assert set(recorded["keys"]) <= set(surface.key_paths(shapes))


def test_commands_keep_their_exit_codes_and_report_keys(release, recorded, folder):
    for line, (code, report) in PROGRAMS[release].shell_program().items():
        released_code, released_keys = recorded["reports"][line]
        assert code == released_code, line
        assert set(released_keys) <= set(surface.key_paths(report)), line
