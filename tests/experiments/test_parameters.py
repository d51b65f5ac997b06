import symtable

import nbformat
import pytest
from samples import make_table

import fbhelpers as fb
from fbhelpers.experiments.parameters import Parameters
from fbhelpers.experiments.presets import read_parameter_file
from fbhelpers.reports.workbook import Workbook

WORKBOOK = Workbook.find()


@pytest.mark.parametrize(
    ("name", "given", "meant"),
    [
        ("epsilons", "[none, 1e-1, 2]", [None, 0.1, 2.0]),
        ("epsilons", "None", [None]),
        ("epsilons", None, [None]),
        ("epsilons", 1, [1.0]),
        ("delta", "1e-6", 1e-6),
        ("seeds", "0,1", [0, 1]),
        ("hidden", "[]", []),
        ("clients", "none", None),
        ("scenarios", '["iid", dirichlet(alpha=1, by=target)]', ["iid", "dirichlet(alpha=1, by=target)"]),
    ],
)
def test_text_from_flags_and_yaml_is_coerced(name, given, meant):
    assert getattr(Parameters.of({name: given}), name) == meant


@pytest.mark.parametrize("values", [{"rounds": True}, {"rounds": "2.5"}, {"epsilons": "one"}, {"seeds": {"a": 1}}])
def test_values_of_the_wrong_kind_are_refused(values):
    with pytest.raises(fb.InputError, match=f"Parameter {next(iter(values))} cannot be"):
        Parameters.of(values)


def test_a_parameter_that_papermill_injected_must_be_known():
    variables = {"In": ["", "# Parameters\nronuds = 3\n"], "ronuds": 3, "unrelated": 1}
    with pytest.raises(fb.InputError, match="Did you mean 'rounds'"):
        Parameters.from_notebook(variables)


def test_the_default_preset_and_the_notebooks_agree_with_the_defaults():
    assert Parameters.of(read_parameter_file("default", WORKBOOK.presets)).model_dump() == Parameters().model_dump()
    for path in WORKBOOK.chapters():
        cells = nbformat.read(path, 4).cells
        (source,) = (cell.source for cell in cells if "parameters" in cell.metadata.get("tags", ()))
        exec(source, {}, values := {})
        assert Parameters.of(values).model_dump() == Parameters().model_dump()


@pytest.mark.parametrize("path", sorted((WORKBOOK.folder / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_has_no_outputs_and_can_be_run_twice(path):
    """A variable named like a parameter would be taken for it the second time."""
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)
    code = "\n".join(cell.source for cell in cells if "parameters" not in cell.metadata.get("tags", ()))
    symbols = symtable.symtable(code, path.name, "exec").get_symbols()
    assert not {one.get_name() for one in symbols if one.is_assigned() or one.is_imported()} & set(
        Parameters.model_fields
    )
    assert path.stem == "explore" or "chapter.browse(" in code


def test_the_thesis_preset_is_the_whole_grid(adult):
    cells = Parameters.of(read_parameter_file("thesis", WORKBOOK.presets)).cells(adult)
    assert len(cells) == 6 * 11 * 5
    assert {(cell.recipe, cell.clients) for cell in cells} == {(fb.Recipe(rounds=500), 10)}


@pytest.mark.parametrize(
    ("groups", "classes", "clients", "n"), [(10, 2, 10, 2), (2, 2, 10, 1), (3, 2, 9, 2), (0, 7, 7, 2)]
)
def test_clients_and_n_are_chosen_to_fit_the_table(groups, classes, clients, n):
    federation = Parameters().federations(make_table(2000, classes, groups))["non-iid-100"]
    assert (len(federation.clients), federation.scenario.options["n"]) == (clients, n)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_files_are_read_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "p.yaml").write_bytes("# ε\r\nrounds: 3\r\n".encode(encoding))
    assert read_parameter_file(str(tmp_path / "p.yaml"), WORKBOOK.presets) == {"rounds": "3"}


@pytest.mark.parametrize(
    ("text", "message"), [("rounds: [", "as YAML"), ("rounds:3", "name: value"), ("n: 1\nn: 2", "n twice")]
)
def test_bad_files_are_refused(tmp_path, text, message):
    (tmp_path / "p.yaml").write_text(text)
    with pytest.raises(fb.InputError, match=message):
        read_parameter_file(str(tmp_path / "p.yaml"), WORKBOOK.presets)
