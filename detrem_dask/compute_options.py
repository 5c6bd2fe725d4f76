"""Options that say where and how a command runs. None of them changes its result."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from detrem_dask.options import Options, Source


def _as_bytes(value: Any) -> Any:
    from dask.utils import parse_bytes

    return parse_bytes(value) if isinstance(value, str) else value


class BatchJobs(BaseModel):
    """The `[cluster]` table. Other keys go to dask-jobqueue as they are."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    system: Literal["slurm", "pbs", "sge", "lsf"]
    jobs: int = Field(1, ge=1)
    cores: int = Field(1, ge=1)
    memory: str

    @field_validator("memory")
    @classmethod
    def _is_a_size(cls, memory: str) -> str:
        _as_bytes(memory)
        return memory


class ComputeOptions(Options):
    """Running"""

    out: Source = Field(None, description="The folder or s3:// URL for the results.")
    workers: int | None = Field(
        None, ge=1, description="Start this many worker processes, instead of using threads."
    )
    memory_limit: Annotated[int | None, BeforeValidator(_as_bytes)] = Field(
        None, gt=0, description="Memory for each worker, such as 2GB. By default, all there is."
    )
    scheduler: str | None = Field(None, description="A Dask scheduler's address or scheduler file.")
    cluster: BatchJobs | None = Field(None, description="The batch jobs to submit as workers.")
    dry_run: bool = Field(False, description="Check the inputs and print the plan; write nothing.")
    overwrite: bool = Field(
        False, description="Replace a finished result that was made from other inputs or settings."
    )

    @model_validator(mode="after")
    def _one_scheduler(self) -> Self:
        if self.scheduler and self.cluster:
            raise ValueError("Give a scheduler or a [cluster] table, not both")
        return self
