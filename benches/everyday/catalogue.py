"""Every job, by the data set that it runs on."""

import argparse
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import all_pairs, further, maps, one_query, products, solvers
from .corpus import Corpus
from .job import Dataset, Job

JOBS: dict[type[Dataset], list[Callable[[Any], Job]]] = {
    Corpus: [
        one_query.top,
        one_query.filtered,
        one_query.similarity,
        one_query.mixed,
        one_query.joined,
        one_query.radius,
        all_pairs.each,
        all_pairs.tenant,
        all_pairs.unseen,
        all_pairs.lateral,
        all_pairs.centres,
        maps.means,
        maps.network,
        solvers.pca,
    ],
    all_pairs.Duplicates: [all_pairs.duplicates],
    all_pairs.Tokens: [all_pairs.late],
    maps.Graph: [maps.edges, maps.neighbours, maps.layer],
    products.Baskets: [products.cooccurrence],
    products.Cells: [products.chain],
    solvers.Observations: [solvers.lstsq],
    solvers.Square: [solvers.inverse],
}


def names_of(jobs: Mapping[type[Dataset], list[Callable[[Any], Job]]]) -> list[str]:
    return [job.__name__ for own in jobs.values() for job in own]


NAMES = names_of(JOBS | further.JOBS)


def parser_for(module: str, description: str | None) -> argparse.ArgumentParser:
    """With the arguments that choose the jobs and their size."""

    def known(name: str) -> str:
        if name not in NAMES:
            raise argparse.ArgumentTypeError(f"no job is called {name}")
        return name

    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=description)
    parser.add_argument("jobs", nargs="*", type=known, help=f"any of {', '.join(NAMES)}")
    parser.add_argument("--smoke", action="store_true", help="tiny sizes, to check the answers")
    return parser


def chosen(names: list[str], is_smoke: bool) -> Iterator[tuple[Dataset, dict[str, Job]]]:
    """Each data set that those jobs need, made when its turn comes, with the jobs by name."""
    for dataset, jobs in (JOBS | further.JOBS).items():
        if own := [it for it in jobs if it.__name__ in names]:
            data = dataset(is_smoke)
            yield data, {define.__name__: define(data) for define in own}
