"""Further everyday jobs, written from the manual alone, each in two spellings of SQL."""

from collections.abc import Callable
from typing import Any

from ..job import Dataset, Job
from . import learning, recommender, science, signals, web

JOBS: dict[type[Dataset], list[Callable[[Any], Job]]] = {
    recommender.Ratings: [recommender.als_step, recommender.held_out_rank],
    learning.Samples: [learning.softmax_gradient, learning.mahalanobis],
    signals.Readings: [signals.rolling_anomaly],
    signals.Tracks: [signals.kalman_update],
    science.Events: [science.kernel_density],
    science.Plate: [science.heat_diffusion],
    web.Corpus: [web.tfidf],
    web.Links: [web.pagerank],
}
