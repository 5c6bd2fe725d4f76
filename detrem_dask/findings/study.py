"""What `associate` tests: a folder's samples, with their traits, donors, modules and cohort."""

import contextlib
import logging
from dataclasses import replace

import numpy as np
import pandas as pd

from detrem_dask.data.proportions import as_frame, load_proportions, stored_proportions
from detrem_dask.data.results import Results, find_results, open_results, warn_of_other_proportions
from detrem_dask.engine import Job
from detrem_dask.engine.storage import files
from detrem_dask.errors import InputError, some
from detrem_dask.findings.associate_options import AssociateCommand
from detrem_dask.findings.given_cohort import load_cohort_design
from detrem_dask.findings.listed_modules import ListedModules
from detrem_dask.findings.trait_tests import recorded_columns
from detrem_dask.io.matching import locate_samples
from detrem_dask.logs import quiet_below
from detrem_dask.preparation.depth import Normalisation
from detrem_dask.preparation.design import Design, column, load_sheet
from detrem_dask.preparation.traits import Trait, read_trait
from detrem_dask.preparation.unnamed_donors import complete_donors

logger = logging.getLogger(__name__)

_WITHOUT_SHEET = dict.fromkeys(("samples", "adjust", "donor_key", "categorical", "continuous"))


def open_with_proportions(options: AssociateCommand) -> Results:
    """A result, or any tool's table of proportions in the form of one."""
    source = options.folder
    if isinstance(source, pd.DataFrame) or (
        isinstance(source, str)
        and find_results(source) is None
        and not files.names(files.resolve(source))
    ):
        import xarray as xr

        ((share, table),) = load_proportions(source, options, check_sums=True).items()
        shares = xr.DataArray(as_frame(table), dims=("sample", "cell_type"))
        source = xr.Dataset({"cell_fraction" if share == "cell" else "rna_fraction": shares})
    return open_results(source)


def trait_sheet(options: AssociateCommand, samples: list[str]) -> pd.DataFrame:
    return load_sheet(
        options.samples,
        options,
        samples,
        [options.donor_key] if options.donor_key else [],
        intersect=options.intersect_samples,
        model_columns=[*(options.trait or ()), *(options.adjust or ())],
    )


def read_traits(sheet: pd.DataFrame, donors: np.ndarray, options: AssociateCommand) -> list[Trait]:
    names, baselines = dict.fromkeys(options.trait or ()), options.baseline or ()
    traits = [read_trait(sheet, n, options.adjust or (), donors, baselines) for n in names]
    groups = [group for trait in traits for group in trait.groups]
    if unknown := [name for name in baselines if name not in groups]:
        raise InputError(
            f"--baseline names {some(unknown)}, and the traits' groups are "
            f"{some(groups, 20) or 'none'}."
        )
    return traits


class TraitStudy:
    """Making one checks every input, and does no heavy work."""

    def __init__(self, job: Job, folder: Results, options: AssociateCommand) -> None:
        self.folder, self.options, self.network = folder, options, folder.get("network")
        rna, shown, self.share_name = _proportions(folder, needs_rna=bool(options.bulk))
        self.sheet = sheet = trait_sheet(options, list(rna.index))
        self.samples = list(sheet.index)
        self.rna, self.shown = rna.loc[self.samples], shown.loc[self.samples]
        donors = self._known_donors(sheet)
        self.knows_donors = donors is not None
        donors = np.arange(len(sheet)) if donors is None else donors
        self.traits = read_traits(sheet, donors, options)
        self.modules = self._modules()
        self.design: Design | None = None
        self.normalisation: Normalisation = "none"
        self._load_cohort(job, rna)
        columns = recorded_columns(sheet, donors) if self.modules else []
        self.recorded = [own for own in columns if own.name != options.donor_key]
        self.removed = self._removed_from_scores()

    @property
    def lacks_scores(self) -> bool:
        return self.modules is not None and "module_score" not in self.modules.network.store

    def aligned(self, values: np.ndarray, samples: list[str]) -> np.ndarray:
        """Another input's rows for this study's samples, or NaN."""
        rows = locate_samples(self.samples, samples)
        return np.where(rows[:, None] >= 0, values[rows], np.nan)

    def use_donors(self, donors: np.ndarray, samples: list[str]) -> None:
        own = self._donors_from(donors, samples)
        self.traits, self.recorded = (
            [replace(trait, donors=own[trait.rows]) for trait in traits]
            for traits in (self.traits, self.recorded)
        )

    def _donors_from(self, donors: np.ndarray, samples: list[str]) -> np.ndarray:
        own, alone = self.aligned(donors[:, None], samples)[:, 0], np.arange(len(self.samples))
        return complete_donors(np.where(np.isnan(own), -1 - alone, own), self.sheet)

    def _known_donors(self, sheet: pd.DataFrame) -> np.ndarray | None:
        if self.options.donor_key is not None:
            names = column(sheet, self.options.donor_key, "--donor-key").to_numpy(str)
            return np.unique(names, return_inverse=True)[1]
        if (network := self.network) is None or "donor" not in network:
            return None
        donors, samples = network.read("donor"), network.labels("sample")
        if network.plan.settings.get("donor_key") and set(self.samples) <= set(samples):
            return donors[locate_samples(self.samples, samples)]
        return self._donors_from(donors, samples)

    def _modules(self) -> ListedModules | None:
        if self.network is None or "sample" not in self.network:
            return None
        if not len(modules := ListedModules.of(self.folder)):
            logger.warning("The network has no modules, so none is tested.")
        return modules if len(modules) else None

    def _load_cohort(self, job: Job, rna: pd.DataFrame) -> None:
        """Without --bulk, the folder's own can still show the donors and score the modules."""
        options, folder = self.options, self.folder
        if options.bulk:
            design, self.normalisation = load_cohort_design(
                job, options, folder, rna, **_WITHOUT_SHEET
            )
            self.design = design
        elif (self.lacks_scores or not self.knows_donors) and (kept := folder.input("bulk")):
            changes = _WITHOUT_SHEET | {"bulk": kept.location, "intersect_samples": True}
            with contextlib.suppress(InputError), quiet_below(logging.ERROR):
                self.design, self.normalisation = load_cohort_design(
                    job, options, folder, rna, **changes
                )
        if self.design is not None:
            self.design = self.design.subset(locate_samples(self.design.samples, self.samples) >= 0)
        elif self.lacks_scores:
            logger.warning(
                "This network stores no module scores. To test its modules, give --bulk."
            )
            self.modules = None

    def _removed_from_scores(self) -> list[str]:
        if self.network is None or self.modules is None or self.lacks_scores:
            return []
        adjusted = {name.casefold() for name in self.network.plan.settings.get("adjust") or ()}
        if removed := [trait.name for trait in self.traits if trait.name.casefold() in adjusted]:
            logger.warning(
                f"The network was adjusted for {some(removed)}, so its module scores cannot follow "
                "that, and those tests are NA. For them, run `network` without it in --adjust."
            )
        return removed


def _proportions(folder: Results, needs_rna: bool) -> tuple[pd.DataFrame, pd.DataFrame, str]:
    """The fitted samples' shares of RNA; the shares to show; and what those are called."""
    fit, network = folder.get("deconvolution") or folder.get("truth"), folder.get("network")
    if fit is not None and (stored := stored_proportions(fit)):
        if folder.folder:
            warn_of_other_proportions(folder.folder)
        found = {share: as_frame(table).dropna() for share, table in stored.items()}
        if needs_rna and "rna" not in found:
            raise InputError(f"Genes are tested on shares of RNA, which {folder.name} lacks.")
        rna = found["rna" if "rna" in found else "cell"]
        if "cell" in found and not fit.plan.attributes.get("cell_fractions_are_rna_fractions"):
            return rna, found["cell"].reindex(rna.index), "Share of cells"
    elif network is not None and "given_proportion" in network:
        labels = map(network.labels, ("sample", "fitted_type"))
        rna = pd.DataFrame(network.read("given_proportion"), *labels)
    else:
        raise InputError(
            f"{folder.name} holds no proportions of samples. Give the result of `detrem-dask "
            "deconvolve` or of `detrem-dask network`."
        )
    return rna, rna, "Share of RNA"
