"""Executes the example notebook in the current directory, and checks what its cells show."""

import os

import nbformat
from nbclient import NotebookClient

from common import REPOSITORY, TIMEOUT_SECONDS

# It runs after the example's cells, with their variables.
RESULT_CHECKS = f"""
assert not Path(corral.__file__).is_relative_to({str(REPOSITORY.resolve())!r}), corral.__file__
edges = networks.variants["alpha"].to_dataframe("edge")
assert set(edges["label_i"] + edges["label_j"]) == {{"F3O1", "F3O2", "F4O1", "F4O2"}}, edges
densities = study.to_dataframe().groupby("genotype")["density"]
assert densities.min()["KO"] > densities.max()["WT"]
"""
SLOW_CALL = 'corral.run("sleep 0.4", count=3, local=1);'


class RecordingClient(NotebookClient):
    """Records the messages that show a progress bar, for each cell."""

    def process_message(self, message, cell, cell_index):
        if "<progress" in message["content"].get("data", {}).get("text/html", ""):
            cell.metadata.setdefault("progress_messages", []).append(message["msg_type"])
        return super().process_message(message, cell, cell_index)


def list_outputs(cells, media_type):
    return [
        output.data[media_type]
        for cell in cells
        for output in cell.outputs
        if media_type in output.get("data", {})
    ]


# The kernel must use its own backend, which shows figures in the cells.
os.environ.pop("MPLBACKEND", None)
notebook = nbformat.read(REPOSITORY / "examples/notebook.ipynb", as_version=4)
notebook.cells += [nbformat.v4.new_code_cell(RESULT_CHECKS), nbformat.v4.new_code_cell(SLOW_CALL)]
RecordingClient(notebook, timeout=TIMEOUT_SECONDS).execute()
nbformat.write(notebook, "executed.ipynb")
cells = [cell for cell in notebook.cells if cell.cell_type == "code"]

pictures = [html for html in list_outputs(cells, "text/html") if "data:image/png" in html]
assert len(pictures) == 2, "the run and the study must each show a picture"
assert len(list_outputs(cells, "image/png")) == 2, "each figure must be shown once"
messages = "".join(output.text for cell in cells for output in cell.outputs if output.output_type == "stream")
assert "QualityWarning" in messages, messages
assert "partitions" not in messages, messages

# One bar is created, updated in place, and then emptied.
first_message, *later_messages = cells[-1].metadata["progress_messages"]
assert first_message == "display_data"
assert set(later_messages) == {"update_display_data"}, later_messages
assert list_outputs(cells[-1:], "text/html") == [""]
