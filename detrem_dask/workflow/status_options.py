"""Options of `status`."""

from detrem_dask.data.input_options import FolderInput


class StatusCommand(FolderInput):
    pass
