"""Options of `modules`."""

from pydantic import Field

from detrem_dask.data.input_options import FolderInput
from detrem_dask.options import Names, Options, Source


class ModuleOptions(Options):
    """Modules"""

    cell_types: Names = Field(
        None, description="List only the modules of these cell types, or the `tissue-wide` ones."
    )
    min_size: int = Field(5, ge=3, description="Leave out modules with fewer genes than this.")
    merge: float = Field(
        0.25,
        gt=0,
        le=1,
        description="For a network that has not learned its modules: join two groups whose links "
        "to each other are this share of those within. Raise it for smaller modules.",
    )
    seed: int = Field(0, ge=0, lt=2**63, description="The random seed for Leiden clustering.")


class ModuleFile(Options):
    """Output"""

    out: Source = Field(
        None, description="The TSV file to write. By default, it is modules.tsv in the folder."
    )
    overwrite: bool = Field(False, description="Replace the file if it holds something else.")


class ModulesCommand(FolderInput, ModuleOptions, ModuleFile):
    pass
