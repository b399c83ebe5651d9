"""A program that uses every convention. `python -m tests.target.example FILE` saves its capture."""

import asyncio
import sys
import time

from layerscope import Profiler


def run_example(profiler, pause=0.0):
    async def fetch():
        with profiler.span("fetch"):
            await asyncio.sleep(pause)
            with profiler.span("parse"):
                time.sleep(pause)

    async def gather():
        await asyncio.gather(fetch(), fetch())

    with profiler.inference("détecteur"):
        with profiler.span("load"):
            asyncio.run(gather())
        with profiler.span("畳み込み 100%", operator="Conv2d", backend="NPU", queued=True):
            time.sleep(pause)
        profiler.connect("load", "畳み込み 100%")
        profiler.counter("images vues ✓", delta=True).add(2)
    with profiler.span("tidy"):
        time.sleep(pause)
    with profiler.inference("détecteur"):
        profiler.discard_inference()


if __name__ == "__main__":
    with Profiler(file=sys.argv[1]) as profiler:
        run_example(profiler, 0.001)
        with profiler.span("open at the close"):
            profiler.close()
