"""Resumable stages over stores, in bounded memory. It knows no biology."""

from detrem_dask.engine.blocks import Tile, Tiling
from detrem_dask.engine.job import Job, open_job, open_scratch_job
from detrem_dask.engine.stage import SAVED, Stage, gather_blocks
from detrem_dask.engine.stage_plans import Blocks, StagePlan, Tiles, gene_blocks, sample_blocks
from detrem_dask.engine.threads import Batch
