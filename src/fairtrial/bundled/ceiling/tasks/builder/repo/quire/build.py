from functools import partial
from typing import NamedTuple

from .output import Output
from .pages import target
from .render import Renderer
from .site import Site
from .state import State
from .util import walk


class Job(NamedTuple):
    kind: str
    source: str
    path: str

    @property
    def id(self) -> str:
        return " ".join(self)


def plan(site: Site) -> list[Job]:
    """Everything that the site consists of, in rising order of precedence."""
    pages = site.pages.values()
    return [
        *(Job("redirect", page.name, target(url)) for page in pages for url in page.meta.get("aliases", [])),
        *(Job("static", path, path) for path in walk(site.root / "static")),
        *(Job("page", page.name, target(page.meta["url"])) for page in pages),
    ]


def build(site: Site, only: str | None = None, clean: bool = False) -> None:
    state, output, renderer = State(site.root, site.facts, clean), Output(site.root), Renderer(site)
    makers = {"redirect": renderer.redirect, "static": renderer.static, "page": renderer.page}
    jobs = plan(site)
    if only is None:
        output.prune({job.path for job in jobs})
        state.retain({job.id for job in jobs})
    else:
        jobs = [job for job in jobs if job.kind == "page" and job.source.startswith(only)]
    written: set[str] = set()
    for job in jobs:
        if job.path not in written and output.has(job.path) and state.fresh(job.id):
            continue
        raw, keys = site.facts.trace(partial(makers[job.kind], job.source))
        output.put(job.path, raw)
        state.record(job.id, keys)
        written.add(job.path)
        if job.kind == "page":
            print(f"rendered {job.source}")
    state.save()
