"""Reading folders of profiles, and casting tasks from them."""

import csv
import json
import shutil

import pytest

from orchestrator.errors import InputError
from orchestrator.graphs.sotopia import load_dimensions, load_profiles
from orchestrator.graphs.sotopia.data import SAMPLES


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLES, tmp_path / "profiles")


def rows_of(file):
    return [json.loads(line) for line in file.read_text().splitlines()]


def edit_second_row(file, **changes):
    rows = rows_of(file)
    rows[1] |= changes
    file.write_text("\n".join(map(json.dumps, rows)))


@pytest.mark.parametrize(
    ("stem", "field", "value", "cause"),
    [
        ("agent_profiles", "agent_id", "wren", "used twice"),
        ("agent_profiles", "age", "old", "old"),
        ("environment_profiles", "relationship", "6", "6"),
        ("environment_profiles", "scenario", "<p viewer='environment'>x", "never closed"),
        ("environment_profiles", "agent_goals", ["only one"], "at least 2"),
        ("environment_profiles", "age_constraint", "adults", "one range for each seat"),
        ("environment_profiles", "age_constraint", "[(18, 70)]", "1 age ranges for 2 goals"),
        ("relationship_profiles", "agent2_id", "nobody", "no character has the id 'nobody'"),
        ("env_agent_combo_storages", "env_id", "nowhere", "no scenario has the id 'nowhere'"),
        ("env_agent_combo_storages", "agent_ids", ["wren", "nobody"], "'nobody'"),
        ("env_agent_combo_storages", "agent_ids", ["wren"], "needs 2 characters"),
        ("env_agent_combo_storages", "agent_ids", ["wren", "wren"], "two seats"),
    ],
)
def test_a_bad_record_is_refused_with_its_file_row_and_field(folder, stem, field, value, cause):
    edit_second_row(folder / f"{stem}.jsonl", **{field: value})
    with pytest.raises(InputError, match=rf"{stem}\.jsonl, \w+ 2.*{field}.*{cause}"):
        load_profiles(folder)


def test_profiles_saved_from_a_spreadsheet_are_the_same(folder):
    for file in list(folder.iterdir()):
        rows = rows_of(file)
        file.unlink()
        with file.with_suffix(".CSV").open("w", encoding="utf-8-sig", newline="") as table:
            writer = csv.writer(table, delimiter=";")
            writer.writerows(
                [["Gullhaven"], [], [key.replace("_", " ").title() for key in rows[0]]]
            )
            for row in rows:
                writer.writerow("\n".join(v) if isinstance(v, list) else v for v in row.values())
                writer.writerow([])
    assert load_profiles(folder) == load_profiles()


@pytest.mark.parametrize("written", [5, "5", "Family"])
def test_a_relationship_is_a_code_or_its_name(folder, written):
    edit_second_row(folder / "environment_profiles.jsonl", relationship=written)
    assert load_profiles(folder).scenarios["crossing"].relationship == 5


@pytest.mark.parametrize("cast", ['"wren, osric"', "wren | osric"])
def test_a_cast_can_be_typed_in_one_cell(folder, cast):
    (tasks := folder / "env_agent_combo_storages.jsonl").unlink()
    tasks.with_suffix(".csv").write_text(f"combo_id,env_id,agent_ids\n7,telescope,{cast}\n")
    assert load_profiles(folder).tasks["7"].names == ("Wren Tallowmere", "Osric Puddlefoot")


def test_a_task_is_chosen_by_ids_or_names():
    profiles = load_profiles()
    assert profiles.choose().id == "telescope-1"
    assert profiles.choose(scenario="FESTIVAL_FUND").id == "festival-1"
    cast = profiles.choose(scenario="leaving", characters=["Marisol Thistledown", "wren"])
    assert cast.names == ("Marisol Thistledown", "Wren Tallowmere")
    with pytest.raises(InputError, match="no character 'Zed'; the profiles have: wren"):
        profiles.choose(characters=["Zed", "wren"])


def test_sampled_casts_fit_the_relationship_and_each_seats_ages(folder):
    edit_second_row(folder / "environment_profiles.jsonl", age_constraint="[(18, 27), (24, 70)]")
    profiles = load_profiles(folder)
    [task] = profiles.sample(profiles.scenario("crossing"), 1)
    assert [character.agent_id for character in task.characters] == ["juniper", "tobiah"]
    with pytest.raises(InputError, match=r"needs 2 casts.*hold 1"):
        profiles.sample(profiles.scenario("crossing"), 2)


def test_sampling_the_published_profiles_follows_its_seed(shared_data):
    profiles = load_profiles(shared_data / "sotopia")
    scenario = profiles.scenario("movie_to_watch")
    first, same, other = (profiles.sample(scenario, 5, seed=seed) for seed in (1, 1, 2))
    assert first == same != other
    assert len({task.id for task in first}) == 5
    with pytest.raises(InputError, match="several scenarios"):
        profiles.scenario("divide_things")


@pytest.mark.parametrize(("row", "cause"), [("Goal,0,5,x", "already"), ("tact,5,5,x", "below")])
def test_a_bad_dimension_is_refused(tmp_path, row, cause):
    (tmp_path / "own.csv").write_text(f"name,min,max,description\n{row}\n")
    with pytest.raises(InputError, match=rf"own\.csv, \w+ 2.*{cause}"):
        load_dimensions(tmp_path / "own.csv")
